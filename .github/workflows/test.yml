name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v6
        with:
          fetch-depth: 0 # The upgrade test runs release 1.0.1 from the history.
      - uses: actions/setup-python@v6
        with:
          python-version-file: .python-version
          check-latest: true
      - uses: actions/setup-node@v6
        with:
          node-version-file: .node-version
      - name: Allow the user namespaces that bubblewrap needs
        if: runner.os == 'Linux'
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: make system
      - run: make demo
      - run: make test
