"""Checks the settings that kernels and host functions share."""

import operator
from typing import Any

import numpy as np

from jaxcuda_ext._errors import ArgumentError, ArgumentTypeError

_MOST_STEPS = 2**31 - 1


def read_max_steps(setting: Any) -> int | None:
    if setting is None:
        return None
    if isinstance(setting, bool) or not isinstance(setting, int | np.integer):
        raise ArgumentTypeError(f"max_steps is an int or None; got {setting!r}.")
    if not 1 <= setting <= _MOST_STEPS:
        raise ArgumentError(f"max_steps is from 1 to {_MOST_STEPS}; got {setting}.")
    return operator.index(setting)
