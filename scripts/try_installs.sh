#!/usr/bin/env bash
# Installs the package in each way that a user can, outside the checkout, and runs the README's
# kernel, gradient and extension with no GPU. The folder $1 has what `make wheel` built.
set -euo pipefail
built=$(realpath "$1")
cd "$(dirname "$0")/.."

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
dist=$scratch/dist
export JAX_PLATFORMS=cpu PIP_DISABLE_PIP_VERSION_CHECK=1

"$(scripts/find_python.sh 11 11)" -m venv "$scratch/old"
"$(scripts/find_python.sh 12 99)" -m venv "$scratch/new"
sed -n '/^```python$/,/^```$/{/^```/!p}' README.md > "$scratch/readme.py"
grep -q load_inline "$scratch/readme.py"
cd "$scratch"
# At a new path, so that pip has no wheel of this sdist in its cache.
cp -r "$built" "$dist"
git init --quiet repository
tar --extract --strip-components 1 --directory repository --file "$dist"/*.tar.gz
git -C repository add --all
git -C repository -c user.name=test -c user.email=test@localhost commit --quiet --message Test

# The names of a venv, and of what to install there.
try() {
  echo "Trying $2"
  "$1/bin/pip" uninstall --quiet --yes jaxcuda-ext 2>/dev/null
  "$1/bin/pip" install --quiet "jaxcuda-ext[compiler] @ $2"
  JAXCUDA_EXT_CACHE_DIR=$(mktemp -d -p .) "$1/bin/python" -I readme.py
}

echo "Importing with no extras"
new/bin/pip install --quiet "$dist"/*-abi3-*.whl
new/bin/python -I -c 'import jaxcuda_ext'

# The two venvs take a core each.
(try old "file://$(ls "$dist"/*-cp311-*.whl)"; try old "git+file://localhost$scratch/repository") & old=$!
try new "file://$(ls "$dist"/*-abi3-*.whl)"
try new "file://$(ls "$dist"/*.tar.gz)"
wait "$old"
