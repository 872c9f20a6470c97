#!/usr/bin/env bash
# Installs the peers in .venv-bench, and runs the benchmarks there.
set -euo pipefail
cd "$(dirname "$0")/.."
if [ benchmarks/requirements.txt -nt .venv-bench/ready ] || [ pyproject.toml -nt .venv-bench/ready ]; then
  "${PYTHON:-python3}" -m venv .venv-bench
  .venv-bench/bin/pip install --quiet -r benchmarks/requirements.txt -e '.[server]'
  touch .venv-bench/ready
fi
exec .venv-bench/bin/python -m benchmarks "$@"
