#!/usr/bin/env bash
# Generates the protobuf modules into the folder given (default: protos).
# The generator is old on purpose: its output loads on every protobuf runtime that we support.
set -euo pipefail
cd "$(dirname "$0")/.."
generator=.tools/protoc
if [ ! -e "$generator/ready" ]; then
  "${PYTHON:-python3}" -m venv "$generator"
  "$generator/bin/pip" install --quiet grpcio-tools==1.62.3 'setuptools<80'
  touch "$generator/ready"
fi
out=${1:-protos}
"$generator/bin/python" -W ignore -m grpc_tools.protoc -I protos --python_out="$out" --pyi_out="$out" \
  protos/gradwire_protos/v1/*.proto
