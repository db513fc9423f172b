name: CI

on:
  push:
  pull_request:
  schedule:
    - cron: "17 4 * * 1"
  workflow_dispatch:
    inputs:
      newest:
        description: Test against the newest pip, uv and torch
        type: boolean
        default: false

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.event_name }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    env:
      TEST_NEWEST: ${{ (github.event_name == 'schedule' || inputs.newest) && '1' || '0' }}
      # Outside root's home, so that the unprivileged user of some tests can read it.
      TEST_TOOLS: /opt/cudabuild-tests
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # tests/compat runs the released versions from the history
          persist-credentials: false

      - name: Free disk space for torch
        run: |
          sudo rm -rf /usr/local/lib/android /usr/share/dotnet /usr/local/.ghcup /opt/hostedtoolcache/CodeQL
          df -h /

      - name: Install Python's headers
        run: |
          sudo apt-get update -qq
          sudo apt-get install -qq -y python3-dev

      # As root: the private Slurm needs a network namespace, and some tests become another user.
      - name: Test and lint
        run: sudo --preserve-env=CI,TEST_NEWEST,TEST_TOOLS .ci/run

      - name: Show the versions that were tested
        if: ${{ !cancelled() }}
        run: |
          .venv/bin/python -m pip list
          "$TEST_TOOLS/torch/bin/python" -m pip list
