# Builds the sdist, then builds and tests each wheel from it. pyproject.toml holds the settings.
name: Wheels

on:
  push:
    tags: ["v*"]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  sdist:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - run: pipx run build --sdist
      - uses: actions/upload-artifact@v7
        with:
          name: sdist
          path: dist/*.tar.gz
          if-no-files-found: error

  wheels:
    needs: sdist
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, macos-15-intel, windows-2025]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/download-artifact@v8
        with:
          name: sdist
      - uses: actions/setup-python@v7
        with:
          python-version: "3.15"
      - run: python -m pip install "cibuildwheel~=4.4.0"
      # Unpacked here, since cibuildwheel takes the tests from the current directory.
      - run: mkdir source && tar -xzf ./*.tar.gz --strip-components 1 -C source
        shell: bash
      - run: python -m cibuildwheel --output-dir ../wheelhouse
        working-directory: source
      - uses: actions/upload-artifact@v7
        with:
          name: wheels-${{ matrix.os }}
          path: wheelhouse/*.whl
          if-no-files-found: error
