#!/usr/bin/env bash
# Runs the GPU tests, then the GPU benchmark. Needs onelook[dev] and ultralytics installed, and no network.
set -euo pipefail
cd "$(dirname "$0")/.."
python -c 'import sys, torch; print(torch.cuda.get_device_name()) if torch.cuda.is_available() else sys.exit("No GPU.")'
status=0
python -m pytest -q tests/backends/test_kernels.py tests/training/test_step.py || status=$?
python benchmarks/gpu.py "$@"
exit "$status"
