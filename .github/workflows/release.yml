# This workflow has passed actionlint, and has never run. docs/support.md says what has.
name: Release

on:
  push:
    tags: ["v*"]
  # A run by hand builds every file, and publishes nothing.
  workflow_dispatch:

permissions:
  contents: read

env:
  CARGO_INCREMENTAL: "0"

jobs:
  # The other jobs pack this job's static programs. Every download then puts the same bytes on a node, so that
  # operators with different machines do not replace each other's keelyard-node.
  amd64:
    name: Linux on amd64, and the nodes' programs
    runs-on: ubuntu-24.04
    # Debian 12 has the oldest glibc that the packages are for. Rust is the `rust-version` of Cargo.toml.
    container: rust:1.95-bookworm
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Compare the tag with the version
        if: github.event_name == 'push'
        run: |
          version=$(sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
          if [ "$GITHUB_REF_NAME" != "v$version" ]; then
            echo "::error::The tag is $GITHUB_REF_NAME, but the version in Cargo.toml is $version."
            exit 1
          fi
      - name: Build and pack
        run: scripts/dist
      - name: Install the package and run it
        run: |
          apt-get install --yes --no-install-recommends ./target/dist/*.deb
          keelyard check --file examples/aws.yaml
      - uses: actions/upload-artifact@v7
        with:
          name: nodes
          path: target/dist/keelyard-node-*
          if-no-files-found: error
      - uses: actions/upload-artifact@v7
        with:
          name: linux-amd64
          path: |
            target/dist/*.deb
            target/dist/*.tar.gz
          if-no-files-found: error

  arm64:
    name: Linux on arm64
    needs: amd64
    runs-on: ubuntu-24.04-arm
    container: rust:1.95-bookworm
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Build keelyard
        run: cargo build --locked --release --package keelyard --bin keelyard
      - uses: actions/download-artifact@v8
        with:
          name: nodes
          path: target/release
      - name: Pack
        run: scripts/dist --from target/release
      - name: Install the package and run it
        run: |
          apt-get update
          apt-get install --yes --no-install-recommends ./target/dist/*.deb
          keelyard check --file examples/aws.yaml
          keelyard-node --version
      - uses: actions/upload-artifact@v7
        with:
          name: linux-arm64
          path: |
            target/dist/*.deb
            target/dist/*.tar.gz
          if-no-files-found: error

  macos:
    name: macOS on arm64
    needs: amd64
    runs-on: macos-15
    timeout-minutes: 60
    env:
      RUSTUP_TOOLCHAIN: "1.95"
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Install Rust
        run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - name: Build keelyard and run it
        run: |
          cargo build --locked --release --package keelyard --bin keelyard
          target/release/keelyard check --file examples/aws.yaml
      - uses: actions/download-artifact@v8
        with:
          name: nodes
          path: target/release
      - name: Pack
        run: |
          name=keelyard-$(target/release/keelyard --version | cut -d' ' -f2)-macos-arm64
          mkdir -p "$name/bin" "$name/lib/keelyard" "$name/share/doc/keelyard"
          install target/release/keelyard target/release/keelyard-node-* "$name/lib/keelyard"
          ln -s ../lib/keelyard/keelyard "$name/bin/keelyard"
          cp -R README.md LICENSE docs examples "$name/share/doc/keelyard"
          tar --create --gzip --uid 0 --gid 0 --file "$name.tar.gz" "$name"
      - uses: actions/upload-artifact@v7
        with:
          name: macos-arm64
          path: keelyard-*.tar.gz
          if-no-files-found: error

  publish:
    name: Publish
    if: github.event_name == 'push'
    needs: [amd64, arm64, macos]
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v8
        with:
          merge-multiple: true
      - name: Create the release
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          sha256sum keelyard* >SHA256SUMS
          options=(--verify-tag --generate-notes)
          if [[ $GITHUB_REF_NAME == *-* ]]; then options+=(--prerelease); fi
          gh release create "$GITHUB_REF_NAME" "${options[@]}" keelyard* SHA256SUMS
