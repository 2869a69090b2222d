#!/usr/bin/env bash
# Builds an sdist into the folder $1, and two audited wheels from it. `make wheel` sets up the tools.
set -euo pipefail
cd "$(dirname "$0")/.."

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# From 3.15 on, a build takes the headers of a newer jaxlib, and would not serve the oldest.
pythons=("$(scripts/find_python.sh 11 11)")
pythons+=("$(scripts/find_python.sh 12 14)")

pyproject-build -qq --sdist --outdir "$scratch/sdist" .
for python in "${pythons[@]}"; do
  pip --python "$python" wheel --quiet --no-deps --wheel-dir "$scratch/wheels" "$scratch"/sdist/*
done
abi3audit --strict --summary "$scratch"/wheels/*-abi3-*.whl
# It gives each wheel the oldest manylinux tag that is true of it.
auditwheel repair --wheel-dir "$1" "$scratch"/wheels/*.whl 2> "$scratch/log" ||
  { cat "$scratch/log" >&2; exit 1; }
mv "$scratch"/sdist/* "$1"
ls "$1"
