name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    container:
      image: debian:12
      # The tests make namespaces, mounts and device files of their own.
      options: --privileged --init
    steps:
      - name: Install what the checkout and make need
        run: apt-get update && apt-get install -y --no-install-recommends git make ca-certificates curl bzip2
      - uses: actions/checkout@v4
        with:
          # tests/released builds the C hosts of past releases.
          fetch-depth: 0
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      - name: Test
        run: |
          git config --global --add safe.directory '*'
          .ci/run
