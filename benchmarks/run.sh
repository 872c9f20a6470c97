#!/usr/bin/env bash
# Installs the peers in .venv-bench, and runs the benchmarks there.
# With OFFLINE=1 it installs nothing, and leaves out the peers that $PYTHON lacks.
set -euo pipefail
cd "$(dirname "$0")/.."
device=${DEVICE:-cpu}
if [ -n "${OFFLINE:-}" ]; then
  exec "${PYTHON:-python3}" scripts/from_checkout.py --device "$device" ${WHEELS:+--wheels "$WHEELS"} --needs pytest -- \
    -m benchmarks --device "$device" --skip client "$@"
fi
if [ benchmarks/requirements.txt -nt .venv-bench/ready ] || [ pyproject.toml -nt .venv-bench/ready ]; then
  "${PYTHON:-python3}" -m venv .venv-bench
  .venv-bench/bin/pip install --quiet -r benchmarks/requirements.txt -e '.[server]'
  touch .venv-bench/ready
fi
exec .venv-bench/bin/python -m benchmarks --device "$device" "$@"
