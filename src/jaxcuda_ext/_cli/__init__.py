"""The command line: `info`, `inspect` and `cache`."""

from jaxcuda_ext._cli.commands import main

__all__ = ["main"]
