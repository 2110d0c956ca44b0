# This workflow has passed actionlint, and has never run. docs/support.md says what has.
name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

env:
  CARGO_INCREMENTAL: "0"
  # The `rust-version` of Cargo.toml. A newer clippy may have lints that the code was never checked against.
  RUSTUP_TOOLCHAIN: "1.95"

jobs:
  quickstart:
    name: Quickstart on ${{ matrix.arch }}
    strategy:
      fail-fast: false
      matrix:
        include:
          - {arch: amd64, runner: ubuntu-24.04}
          - {arch: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Install Rust
        run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - name: Run the quickstart
        run: scripts/quickstart
      - name: Verify the cluster
        run: sudo target/debug/keelyard verify --name demo
      - name: Delete the cluster
        run: sudo target/debug/keelyard delete --yes --name demo
      # On arm64 the quickstart has already used source upstream.
      - name: Start and verify the newest Kubernetes from its official images
        if: matrix.arch == 'amd64'
        run: |
          echo '{name: demo, kubernetes: {source: upstream}}' | sudo target/debug/keelyard apply --yes --file -
          sudo target/debug/keelyard verify --name demo
      - name: Collect the cluster's logs
        if: failure()
        run: sudo target/debug/keelyard diagnose --name demo --out diagnose.tar.gz
      - uses: actions/upload-artifact@v7
        if: failure()
        with:
          name: diagnose-quickstart-${{ matrix.arch }}
          path: diagnose.tar.gz
          if-no-files-found: ignore

  tests-amd64:
    name: Tests on amd64
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Install Rust
        run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component clippy,rustfmt
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - name: Run the checks and the tests
        run: .ci/run
      # The tests that write these archives run as root.
      - name: Make the clusters' logs readable
        if: failure()
        run: sudo find target/tmp -maxdepth 1 -name '*.tar.gz' -exec chmod a+r {} +
      - uses: actions/upload-artifact@v7
        if: failure()
        with:
          name: diagnose-tests-amd64
          path: target/tmp/*.tar.gz
          if-no-files-found: ignore

  tests-arm64:
    name: Tests on arm64
    runs-on: ubuntu-24.04-arm
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Install Rust
        run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      # The command line's suites and the slow tests use source packages, which exists only for amd64.
      - name: Run the libraries' tests
        run: cargo test --locked --workspace --exclude keelyard --no-fail-fast

  macos:
    name: Build on macOS
    runs-on: macos-15
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Install Rust
        run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - name: Build keelyard
        run: cargo build --locked --package keelyard --bin keelyard
      - name: Check a spec of each cloud
        run: |
          for cloud in aws gce openstack; do
            target/debug/keelyard check --file "examples/$cloud.yaml"
          done
