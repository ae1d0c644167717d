name: Apple silicon

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

env:
  # Hosted runners may not use the local network. Bonjour still works on loopback.
  THUNDERLOOM_HOST: 127.0.0.1

jobs:
  tests:
    runs-on: macos-26
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/cache@v4
        with:
          path: ~/.cache/huggingface/hub
          key: models-${{ hashFiles('tests/conftest.py') }}
      - run: make test
      - name: Self-test, from the clone
        if: ${{ !cancelled() }}
        run: .venv/bin/thunderloom doctor --self-test

  app:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { variant: macos15, runner: macos-15 }
          - { variant: macos26, runner: macos-26 }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 45
    env:
      VARIANTS: ${{ matrix.variant }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: make app
      - name: Self-test, from the read-only disk image
        run: |
          volume="$RUNNER_TEMP/Thunderloom disk"
          hdiutil attach -readonly -nobrowse -mountpoint "$volume" dist/*.dmg
          PATH=/usr/bin:/bin:/usr/sbin:/sbin \
            "$volume/Thunderloom.app/Contents/MacOS/Thunderloom" \
            doctor --self-test --report dist/self-test.txt
      - name: Show the self-test's report
        if: ${{ !cancelled() && hashFiles('dist/self-test.txt') }}
        run: sed 's/^/    /' dist/self-test.txt >> "$GITHUB_STEP_SUMMARY"
      - name: The daemon and the login item, from Applications
        if: ${{ !cancelled() && hashFiles('dist/*.zip') }}
        timeout-minutes: 5
        run: |
          ditto -x -k dist/*.zip /Applications
          thunderloom=/Applications/Thunderloom.app/Contents/MacOS/Thunderloom
          $thunderloom daemon on | grep 'runs from start-up'
          until $thunderloom doctor | grep 'Agent: Running'; do sleep 2; done
          $thunderloom daemon off | grep 'does not run'
          $thunderloom login on | grep 'starts at login'
          $thunderloom login off
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: Thunderloom-${{ matrix.variant }}
          compression-level: 0
          path: |
            dist/*.dmg
            dist/*.zip
            dist/self-test.txt
