#!/bin/sh
# Installs the system programs that the tests need, if any is missing.
set -eu
missing=

need() {
    for pair in "$@"; do
        command -v "${pair%:*}" >/dev/null || missing="$missing ${pair#*:}"
    done
}

need git-lfs:git-lfs rg:ripgrep tmux:tmux
if [ "$(uname)" = Darwin ]; then
    manager=brew
    need redis-check-rdb:redis
    [ -d "/Applications/Google Chrome.app" ] || missing="$missing google-chrome"
else
    manager=apt-get
    need bwrap:bubblewrap socat:socat redis-check-rdb:redis-tools cc:build-essential
    command -v google-chrome >/dev/null || need chromium:chromium
fi
[ -n "$missing" ] || exit 0
if ! command -v $manager >/dev/null; then
    echo "The tests need these packages; install them and run again:$missing" >&2
    exit 1
fi
echo "Installing$missing"
[ $manager = apt-get ] || exec brew install $missing
[ "$(id -u)" = 0 ] && sudo= || sudo=sudo
$sudo apt-get update -qq
$sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $missing
