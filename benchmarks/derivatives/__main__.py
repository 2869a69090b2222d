"""Times the derivatives of plain kernels, beside XLA's gradients and backward kernels by hand.

All but `--tiny` needs a GPU. The exit status is 1 if something failed, or if a derivative is not
that of jax.numpy; a missed target is only reported.
"""

import sys
from functools import partial

from benchmarks.derivatives.cases import CASES
from benchmarks.derivatives.measuring import measure
from benchmarks.harness.command import Sections, make_parser, run_sections


def sections(is_tiny: bool) -> Sections:
    return {
        name: partial(measure, name, case, case.tiny_shapes if is_tiny else case.shapes)
        for name, case in CASES.items()
    }


if __name__ == "__main__":
    parser = make_parser(__doc__, sections(is_tiny=False))
    parser.add_argument(
        "--tiny", action="store_true", help="try it on small arrays, whose times mean nothing"
    )
    arguments = parser.parse_args()
    sys.exit(run_sections(sections(arguments.tiny), arguments, needs_gpu=not arguments.tiny))
