"""The entry point of `python -m jaxcuda_ext`."""

import sys

from jaxcuda_ext._cli import main

if __name__ == "__main__":
    sys.exit(main())
