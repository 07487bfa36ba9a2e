name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

defaults:
  run:
    shell: bash

env:
  # The runners have no GPU, so the scripts would not fetch a CUDA compiler by themselves.
  CUDA_RELEASE: "13.0"

jobs:
  checks:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    container:
      image: debian:12
      options: --init
      # The runner's conda supplies actionlint, helm, grpcurl, Compose and the oldest CUDA toolkit.
      volumes:
        - /usr/share/miniconda:/usr/share/miniconda
      env:
        CONDA_EXE: /usr/share/miniconda/bin/conda
    steps:
      - uses: actions/checkout@v4
      - name: Fetch a CUDA compiler
        run: source scripts/lib/common.sh && require_nvcc "$CUDA_RELEASE"
      - run: .ci/run

  release-files:
    if: github.event_name != 'pull_request'
    needs: checks
    runs-on: ubuntu-24.04
    timeout-minutes: 180
    strategy:
      fail-fast: false
      matrix:
        # A .deb suits only the system that built it. The bundle is built on the oldest glibc.
        include:
          - { name: debian-12, image: "debian:12", bundle: true }
          - { name: ubuntu-24.04, image: "ubuntu:24.04", bundle: false }
    container: ${{ matrix.image }}
    steps:
      - uses: actions/checkout@v4
      - name: Fetch a CUDA compiler
        run: source scripts/lib/common.sh && require_nvcc "$CUDA_RELEASE"
      - run: scripts/package.sh
      - if: matrix.bundle
        run: scripts/bundle.sh
      - uses: actions/upload-artifact@v4
        with:
          name: spillway-${{ matrix.name }}
          path: |
            build/spillway_*.deb
            build/spillway-*.tar.gz
          if-no-files-found: error
