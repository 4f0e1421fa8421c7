name: Pull request

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: actions/cache@v5
        with:
          path: ~/.cache/pytest-cutlass
          key: smoke-${{ hashFiles('constraints.txt', 'kernels/**', 'cases/*.toml', 'harness/**/*.py') }}
      - run: .ci/run

  blackwell:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: actions/cache@v5
        with:
          path: ~/.cache/pytest-cutlass
          key: blackwell-${{ hashFiles('constraints.txt', 'kernels/**', 'cases/*.toml', 'harness/**/*.py') }}
          restore-keys: blackwell-
      - run: make .venv/installed
      - name: Build and simulate
        run: .venv/bin/pytest -q -m '(sm100 or sm120) and not gpu' --cutlass-report=report
      - name: Publish the summary
        if: ${{ !cancelled() }}
        run: cat report/report.md >> "$GITHUB_STEP_SUMMARY"

  lowest:
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    env:
      UV_TORCH_BACKEND: cpu  # a CUDA build is several GB, and needs a later cuda-python
      OMP_NUM_THREADS: 1
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: make lowest
