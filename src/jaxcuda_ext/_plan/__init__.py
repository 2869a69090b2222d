"""Argument markers, their checks, and the launch plan. Nothing here touches the driver."""

from jaxcuda_ext._plan.arguments import Argument, Array, describe
from jaxcuda_ext._plan.geometry import (
    ExtentLike,
    Geometry,
    cdiv,
    check_geometry,
    known_shared_limit,
    read_geometry,
)
from jaxcuda_ext._plan.markers import InOut, Out, Scratch
from jaxcuda_ext._plan.plan import Buffer, LaunchPlan, declaration, make_plan

__all__ = [
    "Argument",
    "Array",
    "Buffer",
    "ExtentLike",
    "Geometry",
    "InOut",
    "LaunchPlan",
    "Out",
    "Scratch",
    "cdiv",
    "check_geometry",
    "declaration",
    "describe",
    "known_shared_limit",
    "make_plan",
    "read_geometry",
]
