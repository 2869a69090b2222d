"""Streams, events, buffers, pools, transfers and loaded kernels, for use outside jit."""
