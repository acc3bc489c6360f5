name: Tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

env:
  # On Linux, PyPI's torch is a CUDA build of several gigabytes.
  PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu

jobs:
  linux:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    container: python:3.11-bookworm # as root, so that .ci/run can install Debian's Chromium
    steps:
      - uses: actions/checkout@v4
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: .ci/run

  # The same tests as `make test-wine` runs: the compiler's, and every notebook.
  others:
    strategy:
      fail-fast: false
      matrix:
        os: [macos-latest, windows-latest, ubuntu-24.04-arm]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 90
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: python -m pip install --constraint constraints.txt --editable ".[test]"
      - run: python -m pytest -n 2 --dist loadfile @tests/compiler.txt tests/course/test_notebooks.py
