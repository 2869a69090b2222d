"""What the derivatives of untouched kernels cost."""
