#!/usr/bin/env bash
# Runs the GPU tests, then the shorter GPU benchmarks. Needs onelook[dev] and ultralytics installed, and no network.
set -euo pipefail
cd "$(dirname "$0")/.."
python -c 'import sys, torch; print(torch.cuda.get_device_name()) if torch.cuda.is_available() else sys.exit("No GPU.")'
status=0
python -m pytest -q tests/backends/test_kernels.py tests/augment tests/training/test_step.py tests/training/test_on_gpu.py || status=$?
for part in training prediction commands; do
    python benchmarks/gpu.py "$part" "$@"
done
exit "$status"
