#!/usr/bin/env bash
# Fails if the committed protobuf modules differ from what the .proto files give.
set -euo pipefail
cd "$(dirname "$0")/.."
fresh=$(mktemp -d)
trap 'rm -rf "$fresh"' EXIT
scripts/stubs.sh "$fresh"
diff -r -x '*.proto' -x __init__.py -x __pycache__ "$fresh/gradwire_protos/v1" protos/gradwire_protos/v1
echo "The stubs match the .proto files."
