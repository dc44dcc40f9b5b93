#!/bin/sh
# Installs the system programs that the tests need, if any is missing.
set -eu
missing=
for pair in bwrap:bubblewrap socat:socat chromium:chromium git-lfs:git-lfs rg:ripgrep; do
    command -v "${pair%:*}" >/dev/null || missing="$missing ${pair#*:}"
done
[ -n "$missing" ] || exit 0
if ! command -v apt-get >/dev/null; then
    echo "The tests need these packages; install them and run again:$missing" >&2
    exit 1
fi
echo "Installing$missing"
[ "$(id -u)" = 0 ] && sudo= || sudo=sudo
$sudo apt-get update -qq
$sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $missing
