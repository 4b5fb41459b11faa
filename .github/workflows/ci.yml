name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    container:
      image: python:3.11-bookworm
      # Tests make network namespaces and mount small disks, and count on orphans being reaped.
      options: --privileged --init --shm-size 1g
    env:
      # The runner lacks the data folders (docs/contributing.md), so their tests are skipped.
      UNSUPERVISED_TEST_DATA: none
      UV_TORCH_BACKEND: cpu
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - uses: actions/cache@v4
        with:
          path: |
            ~/.cache/huggingface
            ~/.cache/unsupervised
          key: models-${{ hashFiles('constraints.txt', 'unsupervised_core/encoders/**') }}
          restore-keys: models-
      - run: .ci/run programs
      - run: .ci/run libraries
      - run: .ci/run check
      - run: .ci/run docs
      - run: .ci/run kernels
      - run: .ci/run test
