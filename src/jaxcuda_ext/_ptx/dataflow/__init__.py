"""Where values come from: def-use chains, constants, and the origin of each address."""

from jaxcuda_ext._ptx.dataflow.chains import Definition, def_use_chains
from jaxcuda_ext._ptx.dataflow.effects import Effects, find_effects
from jaxcuda_ext._ptx.dataflow.folding import bits_of, read_as
from jaxcuda_ext._ptx.dataflow.intervals import Interval
from jaxcuda_ext._ptx.dataflow.intervals import compute as compute_interval
from jaxcuda_ext._ptx.dataflow.memory import AddressTable, KnownLaunch
from jaxcuda_ext._ptx.dataflow.propagation import Propagation
from jaxcuda_ext._ptx.dataflow.ranges import Ranges
from jaxcuda_ext._ptx.dataflow.rounding import Rounding, leaves_rounding_open
from jaxcuda_ext._ptx.dataflow.steering import steering_fields
from jaxcuda_ext._ptx.dataflow.values import ANY_NUMBER, Form, FrameVariable, Value
from jaxcuda_ext._ptx.dataflow.writes import Write, find_writes

__all__ = [
    "ANY_NUMBER",
    "AddressTable",
    "Definition",
    "Effects",
    "Form",
    "FrameVariable",
    "Interval",
    "KnownLaunch",
    "Propagation",
    "Ranges",
    "Rounding",
    "Value",
    "Write",
    "bits_of",
    "compute_interval",
    "def_use_chains",
    "find_effects",
    "find_writes",
    "leaves_rounding_open",
    "read_as",
    "steering_fields",
]
