"""The maths functions for half types whose own code has no derivative, or a wrong one.

CUDA's headers define these, so for derivatives they are edited to go by way of float. All the
others are plain instructions already.
"""

import re

# NVRTC looks beside a header first, so it takes our .hpp only if it has the .h from us too.
HALF_HEADERS = ("cuda_fp16.h", "cuda_fp16.hpp", "cuda_bf16.h", "cuda_bf16.hpp")
_OF_HALF = "__float2half({0}(__half2float(a)))"
_OF_PAIR = "__floats2half2_rn({0}(__low2float(a)), {0}(__high2float(a)))"
HALF_RESULTS = {
    # These reduce the angle with bit tricks.
    "hsin(const __half a)": _OF_HALF.format("sinf"),
    "hcos(const __half a)": _OF_HALF.format("cosf"),
    "h2sin(const __half2 a)": _OF_PAIR.format("sinf"),
    "h2cos(const __half2 a)": _OF_PAIR.format("cosf"),
    # This gives a constant for one argument.
    "hexp10(const __nv_bfloat16 a)": "__float2bfloat16(exp10f(__bfloat162float(a)))",
}
_DEFINITION = re.compile(rf"({'|'.join(map(re.escape, HALF_RESULTS))})\s*\{{")
_LINE_MARKER = re.compile(r'\n# \d+ "(.*)"')


def header_by_way_of_float(header: str) -> str:
    """The text of one of `HALF_HEADERS`, edited."""
    return _DEFINITION.sub(_returning_early, header)


def preprocessed_by_way_of_float(text: str) -> str:
    """A whole preprocessed source, with what came from `HALF_HEADERS` edited."""

    def edited(definition: re.Match[str]) -> str:
        marker = _LINE_MARKER.match(text, max(text.rfind("\n# ", 0, definition.start()), 0))
        is_cudas = marker and marker[1].endswith(HALF_HEADERS)
        return _returning_early(definition) if is_cudas else definition[0]

    return _DEFINITION.sub(edited, text)


def _returning_early(definition: re.Match[str]) -> str:
    return f"{definition[0]} if (true) return {HALF_RESULTS[definition[1]]};"
