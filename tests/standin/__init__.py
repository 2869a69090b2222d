"""A stand-in for the CUDA driver, so that the runtime can be tested with no GPU."""
