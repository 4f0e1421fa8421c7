# Compiles on a CPU runner, then checks and times on a GPU runner. To use it, set the repository
# variable CUTLASS_GPU_RUNNER to that runner's label, and edit `env`. See docs/nightly.md.
name: Nightly

on:
  schedule:
    - cron: "10 3 * * *"
  workflow_dispatch:
    inputs:
      accept:
        description: First accept the slowdown or the absence of the cases that match this glob

env:
  PACKAGE: .  # where pip finds pytest-cutlass
  CUTLASS: nvidia-cutlass==4.2.0.0
  SELECTION: sm80 or sm89 or sm90 or prefetch or helpers
  REQUIRED: sm90
  PYTEST_ADDOPTS: --cutlass-level=nightly  # and --cutlass-cases or --cutlass-dir, if you have one

permissions:
  contents: read

concurrency: nightly

defaults:
  run:
    shell: bash

jobs:
  build:
    if: vars.CUTLASS_GPU_RUNNER != ''
    runs-on: ubuntu-24.04  # the GPU runner's C++ runtime must be no older than this one's
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: pip install "${PACKAGE}[nvcc]" "$CUTLASS"
      - uses: actions/cache@v5
        with:
          path: ~/.cache/pytest-cutlass
          key: nightly-${{ github.run_id }}
          restore-keys: nightly-
      - name: Build
        # A kernel that does not compile fails its own tests in the next job.
        run: pytest-cutlass build -m "$SELECTION" --cutlass-prebuilt=binaries || [ $? = 1 ]
      - uses: actions/upload-artifact@v6
        with:
          name: binaries
          path: binaries
          retention-days: 3

  run:
    needs: build
    runs-on: ${{ vars.CUTLASS_GPU_RUNNER }}
    permissions:
      contents: write  # for the branch cutlass-history
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/checkout@v6
        with:
          path: history
      - uses: actions/download-artifact@v7
        with:
          name: binaries
          path: binaries
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Install
        run: |
          python -m venv "$RUNNER_TEMP/venv"
          "$RUNNER_TEMP/venv/bin/pip" install "$PACKAGE" "$CUTLASS" pytest-xdist
          echo "$RUNNER_TEMP/venv/bin" >> "$GITHUB_PATH"
      - name: Fetch the history
        id: history
        working-directory: history
        run: |
          branch=$(git ls-remote --heads origin cutlass-history)
          if [ -n "$branch" ]; then
            git fetch --depth=1 origin cutlass-history
            git switch --detach FETCH_HEAD
          else
            git switch --orphan "first-$GITHUB_RUN_ID"
          fi
      - name: Accept
        if: inputs.accept
        env:
          GLOB: ${{ inputs.accept }}
        run: pytest-cutlass history history/timings --accept "$GLOB"
      - name: Check
        # One process fills every core by itself. Several GPUs need xdist, with a worker a core.
        run: |
          gpus=$(nvidia-smi -L | wc -l)
          pytest --pyargs pytest_cutlass.cases -m "$SELECTION" -n "$((gpus > 1 ? $(nproc) : 0))" \
            --cutlass-prebuilt=binaries --cutlass-require "$REQUIRED" \
            --cutlass-report=report --junitxml=report/checks.xml
      - name: Time
        if: ${{ !cancelled() && steps.history.outcome == 'success' }}
        run: |
          pytest --pyargs pytest_cutlass.cases -m "speed and ($SELECTION)" \
            --cutlass-prebuilt=binaries --cutlass-require "$REQUIRED" --cutlass-history=history/timings \
            --cutlass-report=report --cutlass-append --junitxml=report/speed.xml
      - name: Publish the summary
        if: ${{ !cancelled() && steps.history.outcome == 'success' }}
        # The two steps above decide the night; `compare` only tells what is new in it.
        run: |
          cat report/report.md >> "$GITHUB_STEP_SUMMARY"
          if [ -f history/report.json ]; then
            printf '\n### Since the last run\n\n' >> "$GITHUB_STEP_SUMMARY"
            pytest-cutlass compare history report 2>&1 | sed 's/^/    /' >> "$GITHUB_STEP_SUMMARY" || true
          fi
      - name: Keep the history
        if: ${{ !cancelled() && steps.history.outcome == 'success' }}
        working-directory: history
        run: |
          cp ../report/report.json .
          git add --all
          git -c user.name='github-actions[bot]' \
            -c user.email='41898282+github-actions[bot]@users.noreply.github.com' \
            commit -m "Record run $GITHUB_RUN_ID"
          git push origin HEAD:refs/heads/cutlass-history
      - uses: actions/upload-artifact@v6
        if: ${{ !cancelled() }}
        with:
          name: report
          path: report

  # pytest-cutlass's own tests, of which hundreds need a GPU. They compile, and so need g++.
  harness:
    needs: run  # which times, and must have the runner to itself
    if: ${{ !cancelled() && vars.CUTLASS_GPU_RUNNER != '' }}
    runs-on: ${{ vars.CUTLASS_GPU_RUNNER }}
    env:
      PYTEST_ADDOPTS: ""
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Test
        if: env.PACKAGE == '.'
        run: |
          make .venv/installed
          .venv/bin/python -c 'import torch; assert torch.cuda.is_available()'
          make test JOBS="$(($(nproc) / 2 + 1))"
