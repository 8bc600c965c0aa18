# On a tag such as v0.2.0, drafts a release with the images, the light binaries and the chart.
name: release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read

jobs:
  build:
    strategy:
      matrix:
        include:
          - {architecture: amd64, runner: ubuntu-24.04}
          # GB200 hosts are arm64.
          - {architecture: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    env:
      RUSTUP_TOOLCHAIN: "1.95"
      SUFFIX: ${{ github.ref_name }}-linux-${{ matrix.architecture }}
    steps:
      - uses: actions/checkout@v5
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - name: Check that the tag is the version of the program and of the chart
        run: |
          test "v$(make --silent version)" = "$GITHUB_REF_NAME"
          grep --quiet --line-regexp "appVersion: ${GITHUB_REF_NAME#v}" manifests/chart/Chart.yaml
      - name: Build the image
        run: |
          mkdir dist
          make image ARCHIVE="dist/aws-ccm-image-$SUFFIX.tar"
      - name: Build the light binary
        run: |
          sudo apt-get update && sudo apt-get install --yes musl-tools
          rustup target add "$(uname -m)-unknown-linux-musl"
          make light ARCHIVE="dist/aws-ccm-light-$SUFFIX.tar.gz"
      - uses: actions/upload-artifact@v6
        with:
          name: ${{ matrix.architecture }}
          path: dist

  release:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v5
      - uses: actions/download-artifact@v7
        with:
          path: dist
          merge-multiple: true
      - run: helm package manifests/chart --destination dist
      - run: sha256sum aws-ccm-* >SHA256SUMS
        working-directory: dist
      - run: gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes dist/*
        env:
          GH_TOKEN: ${{ github.token }}
