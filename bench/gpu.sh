#!/usr/bin/env bash
# Everything that needs a GPU, in a few minutes. usage: bench/gpu.sh [tests] [parity] [sanitize] [speed]
# Needs a build with tests, and a Python with the tests' packages.
set -euo pipefail
cd "$(dirname "$0")/.."
export TURING_BUILD=${TURING_BUILD:-build}
python=${PYTHON:-.venv/bin/python}

tests() { "$TURING_BUILD/cuda_test" --gtest_brief=1 --gtest_filter='*/gpu'; }

parity() { "$python" -m pytest -q tests/compute/cuda -k gpu; }

sanitize() {
  # The test that is left out has the runtime refuse an allocation, which the sanitizer reports.
  for tool in memcheck racecheck; do
    compute-sanitizer --tool $tool --error-exitcode 1 \
      "$TURING_BUILD/cuda_test" --gtest_brief=1 --gtest_filter='*Kernels*/gpu:*Mix*/gpu:*Place/gpu:*Gated/gpu-*Refuses*'
  done
}

speed() {
  for size in 1B 8B; do
    for quant in Q4_0 Q4_K_M Q8_0 BF16; do "$TURING_BUILD/gpu_bench" $size $quant; done
  done
  "$python" bench/gpu_baseline.py 1B 8B
}

# The tests skip themselves without a GPU; this stops with the reason instead.
"$TURING_BUILD/gpu_bench" 1B Q4_0 >/dev/null
(($#)) || set -- tests parity sanitize speed
for stage in "$@"; do "$stage"; done
