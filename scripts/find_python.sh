#!/usr/bin/env bash
# Prints the newest Python from 3.$1 to 3.$2 that can make a venv and has its C headers.

pyenv_root=$(pyenv root 2>/dev/null || echo "${PYENV_ROOT:-$HOME/.pyenv}")
check='import ensurepip, sysconfig; open(sysconfig.get_path("include") + "/Python.h")'
for minor in $(seq "$2" -1 "$1"); do
  for python in $(type -aP "python3.$minor") "$pyenv_root"/versions/*/bin/"python3.$minor"; do
    if "$python" -c "$check" 2>/dev/null; then
      echo "$python"
      exit
    fi
  done
done
echo "No Python from 3.$1 to 3.$2 with venv and headers was found on PATH or under pyenv." >&2
exit 1
