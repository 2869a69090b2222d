"""Argument markers, their checks, and the launch plan. Nothing here touches the driver."""

from jaxcuda_ext._plan.arguments import Argument, Array, Struct, describe
from jaxcuda_ext._plan.batches import Mapped, batch_plan, padded_length
from jaxcuda_ext._plan.geometry import (
    ExtentLike,
    Geometry,
    cdiv,
    check_geometry,
    known_shared_limit,
    read_geometry,
)
from jaxcuda_ext._plan.markers import InOut, Out, Scratch, TensorMap
from jaxcuda_ext._plan.plan import declaration, make_plan
from jaxcuda_ext._plan.records import Buffer, LaunchPlan

__all__ = [
    "Argument",
    "Array",
    "Buffer",
    "ExtentLike",
    "Geometry",
    "InOut",
    "LaunchPlan",
    "Mapped",
    "Out",
    "Scratch",
    "Struct",
    "TensorMap",
    "batch_plan",
    "cdiv",
    "check_geometry",
    "declaration",
    "describe",
    "known_shared_limit",
    "make_plan",
    "padded_length",
    "read_geometry",
]
