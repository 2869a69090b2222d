"""Argument markers, their checks, and the launch plan. Nothing here touches the driver."""

from jaxcuda_ext._plan.arguments import (
    Argument,
    Array,
    Describer,
    Listed,
    Members,
    Plain,
    Scalar,
    describe,
    items_of,
    with_values,
)
from jaxcuda_ext._plan.batches import Mapped, batch_plan, padded_length
from jaxcuda_ext._plan.binding import by_position, declaration
from jaxcuda_ext._plan.buffers import Outputs, Returned
from jaxcuda_ext._plan.checked_mode import POISON_BYTE, checked, current_poison, poisoned_with
from jaxcuda_ext._plan.checking import poisoned, with_checks
from jaxcuda_ext._plan.derivatives import Derived, adjoint_plan, tangent_plan, varied_results
from jaxcuda_ext._plan.inputs import USE_A_MARKER, line_of, log_once
from jaxcuda_ext._plan.launch_kinds import check_launch_kind
from jaxcuda_ext._plan.markers import InOut, Out, Scratch, Struct, TensorMap
from jaxcuda_ext._plan.overlap import overlapping
from jaxcuda_ext._plan.packing import Packer, ValuesNeeded
from jaxcuda_ext._plan.plan import plan_call
from jaxcuda_ext._plan.pointers import ENABLE_X64, key_data
from jaxcuda_ext._plan.records import (
    POINTER_BYTES,
    VECTOR_ALIGNMENT,
    Buffer,
    LaunchPlan,
    Pointer,
    TableEntry,
)
from jaxcuda_ext._plan.reporting import can_report, with_effect
from jaxcuda_ext._plan.settings import (
    ExtentLike,
    LaunchSettings,
    Settings,
    cdiv,
    check_settings,
    known_shared_limit,
    max_block_threads,
    read_settings,
)
from jaxcuda_ext._plan.specializing import check_specialize, specialized, why_untouched
from jaxcuda_ext._plan.symbolic import Size, is_symbolic
from jaxcuda_ext._plan.tensor_maps import Tiling

__all__ = [
    "ENABLE_X64",
    "POINTER_BYTES",
    "POISON_BYTE",
    "USE_A_MARKER",
    "VECTOR_ALIGNMENT",
    "Argument",
    "Array",
    "Buffer",
    "Derived",
    "Describer",
    "ExtentLike",
    "InOut",
    "LaunchPlan",
    "LaunchSettings",
    "Listed",
    "Mapped",
    "Members",
    "Out",
    "Outputs",
    "Packer",
    "Plain",
    "Pointer",
    "Returned",
    "Scalar",
    "Scratch",
    "Settings",
    "Size",
    "Struct",
    "TableEntry",
    "TensorMap",
    "Tiling",
    "ValuesNeeded",
    "adjoint_plan",
    "batch_plan",
    "by_position",
    "can_report",
    "cdiv",
    "check_launch_kind",
    "check_settings",
    "check_specialize",
    "checked",
    "current_poison",
    "declaration",
    "describe",
    "is_symbolic",
    "items_of",
    "key_data",
    "known_shared_limit",
    "line_of",
    "log_once",
    "max_block_threads",
    "overlapping",
    "padded_length",
    "plan_call",
    "poisoned",
    "poisoned_with",
    "read_settings",
    "specialized",
    "tangent_plan",
    "varied_results",
    "why_untouched",
    "with_checks",
    "with_effect",
    "with_values",
]
