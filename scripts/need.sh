#!/usr/bin/env bash
# Fails, naming every one of the given programs that is not on PATH.
missing=()
for program; do
  command -v "$program" >/dev/null || missing+=("$program")
done
if [ ${#missing[@]} -gt 0 ]; then
  echo "Missing from PATH: ${missing[*]}. docs/deploy.md says how to install them." >&2
  exit 1
fi
