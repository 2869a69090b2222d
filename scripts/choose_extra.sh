#!/bin/sh
# Prints the package extra that suits this machine's NVIDIA driver.

driver=$(nvidia-smi --query-gpu=driver_version --format=csv,noheader 2>/dev/null |
  sed -n '1s/^\([0-9][0-9]*\)\..*/\1/p')

if [ -z "$driver" ]; then
  echo compiler
elif [ "$driver" -ge 580 ]; then
  echo cuda13
elif [ "$driver" -ge 525 ]; then
  echo cuda12
else
  echo "NVIDIA driver $driver is too old for JAX, which needs 525. Setting up without the GPU." >&2
  echo compiler
fi
