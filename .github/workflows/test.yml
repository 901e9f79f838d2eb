name: Test

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "0 5 * * 1"

permissions:
  contents: read

jobs:
  test:
    name: Python ${{ matrix.python }}${{ matrix.pre && ', pre-releases' || '' }}
    runs-on: ubuntu-latest
    timeout-minutes: 40
    # A dependency's pre-release warns of trouble to come, but must not block a merge.
    continue-on-error: ${{ matrix.pre }}
    strategy:
      fail-fast: false
      matrix:
        include:
          - { python: "3.11", pre: false, command: .ci/run }
          - { python: "3.13", pre: false, command: make test }
          - { python: "3.13", pre: true, command: make test }
    env:
      PIP_PRE: ${{ matrix.pre }}
      # The runner comes with this browser.
      SPOTWEAVE_BROWSER: google-chrome
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
          cache: pip
      - run: ${{ matrix.command }}
