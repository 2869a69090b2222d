"""Times kernels as they are specialised by default, beside the same kernels untouched.

All but `--only cost` needs a GPU. The exit status is 1 if something failed, or if a result has
other bits; a missed target is only reported.
"""

import sys

from benchmarks.harness.command import make_parser, run_sections
from benchmarks.specializing import plain, tuned

SECTIONS = {"plain": plain.run, "cost": plain.cost, "tuned": tuned.run}

if __name__ == "__main__":
    arguments = make_parser(__doc__, SECTIONS).parse_args()
    sys.exit(run_sections(SECTIONS, arguments, needs_gpu=arguments.only != ["cost"]))
