"""What each instruction reads, writes and does to memory. Every analysis asks this one table.

An instruction that is not in the table may do anything: read and write every register that it
names, load and store through every operand, and jump to any label that it names.
"""

import enum
import functools
import re
from typing import NamedTuple

from jaxcuda_ext._ptx.ir import Address, Element, Group, Instruction, Operand, Register, named_in

# The flag that `add.cc` sets and `addc` reads. No PTX name can hold a "#".
CARRY = Register("#carry", ".pred")
# Functions that the driver provides, which write through none of their arguments.
HARMLESS_SYSTEM_CALLS = frozenset({"vprintf", "__assertfail", "malloc", "free"})

_SPECIAL_REGISTER = re.compile(
    r"%(n?(tid|ctaid|warpid|smid|clusterid)|laneid|gridid|lanemask_\w+|clock\w*|pm\d\w*|envreg\d+"
    r"|globaltimer\w*|cluster_\w+|is_explicit_cluster|\w+_smem_\w+|current_graph_exec)"
)
_FLOAT_TYPES = ("f16", "f32", "f64", "bf16", "tf32", "e4m3", "e5m2")
_ROUNDINGS = frozenset({"rn", "rz", "rm", "rp"})
_SPACES = frozenset({"global", "shared", "local", "const", "param"})
_READ_CARRY = ("addc", "subc", "madc")


class Flow(enum.Enum):
    """Where a thread goes after the instruction, if its guard lets it run."""

    NEXT = enum.auto()
    CALL = enum.auto()  # into a function, and then on to the next instruction
    BRANCH = enum.auto()
    LEAVE = enum.auto()  # out of the function, or of the kernel
    UNKNOWN = enum.auto()


class Touch(enum.Flag):
    """What an instruction does to the memory at one of its addresses."""

    NOTHING = 0
    LOAD = enum.auto()
    STORE = enum.auto()
    # The address is that of a tensor map, and it is the array behind the map that is touched.
    THROUGH_MAP = enum.auto()


class Semantics(NamedTuple):
    has_result: bool = True  # the first operand is written, unless it is an address
    addresses: tuple[Touch, ...] = ()  # one for each operand in brackets, in order
    reads_result: bool = False
    flow: Flow = Flow.NEXT


JUMPS = (Flow.BRANCH, Flow.LEAVE)
_NONE, _LOAD, _STORE, _MAP = Touch.NOTHING, Touch.LOAD, Touch.STORE, Touch.THROUGH_MAP
_UPDATE = _LOAD | _STORE
UNKNOWN = Semantics(flow=Flow.UNKNOWN)

# "a.b" stands for the opcode `a` with the modifier `b`. The row that names most modifiers wins.
_ROWS = {
    """abs activemask add addc alloca and bfe bfi bfind bmsk brev clz cnot copysign cos cvt cvta div
    dp2a dp4a elect ex2 fma fns getctarank isspacep istypep lg2 lop3 mad mad24 madc mapa match max
    min mma mov movmatrix mul mul24 neg not or popc prmt rcp redux rem rsqrt sad selp set setp shf
    shfl shl shr sin slct sqrt stacksave sub subc szext tanh testp vote xor wmma.mma
    vabsdiff vadd vmad vmax vmin vset vshl vshr vsub vabsdiff2 vadd2 vavrg2 vmax2 vmin2 vset2 vsub2
    vabsdiff4 vadd4 vavrg4 vmax4 vmin4 vset4 vsub4 bar.red barrier.red
    clusterlaunchcontrol.query_cancel""": Semantics(),
    "wgmma.mma_async": Semantics(reads_result=True),
    """bar barrier brkpt griddepcontrol membar nanosleep pmevent setmaxnreg stackrestore
    cp.commit_group cp.wait_all cp.wait_group wgmma.commit_group wgmma.fence wgmma.wait_group
    tcgen05.dealloc tcgen05.relinquish_alloc_permit tcgen05.wait::ld tcgen05.wait::st
    tcgen05.fence::before_thread_sync tcgen05.fence::after_thread_sync""": Semantics(False),
    # Memory
    "ld ldmatrix ldu multimem.ld_reduce wmma.load": Semantics(True, (_LOAD,)),
    "atom mbarrier": Semantics(True, (_UPDATE,)),
    "discard multimem.st st stmatrix tensormap.replace wmma.store": Semantics(False, (_STORE,)),
    "multimem.red red cp.mbarrier": Semantics(False, (_UPDATE,)),
    "tcgen05.alloc tcgen05.commit": Semantics(False, (_UPDATE,)),
    # The last address of an asynchronous operation is the barrier that it signals.
    "st.async red.async clusterlaunchcontrol.try_cancel": Semantics(False, (_UPDATE, _UPDATE)),
    "cp tensormap.cp_fenceproxy": Semantics(False, (_STORE, _LOAD, _UPDATE)),
    "cp.reduce": Semantics(False, (_UPDATE, _LOAD, _UPDATE)),
    "cp.tensor.mbarrier::complete_tx::bytes": Semantics(False, (_STORE, _LOAD | _MAP, _UPDATE)),
    "cp.tensor.bulk_group": Semantics(False, (_STORE | _MAP, _LOAD)),
    "cp.tensor": UNKNOWN,
    # Hints, and brackets that hold a texture, a surface or tensor memory: none is an array.
    "applypriority fence prefetch prefetchu cp.prefetch cp.prefetch.tensor": Semantics(
        False, (_NONE,)
    ),
    "createpolicy suld suq tex tld4 txq tcgen05.ld": Semantics(True, (_NONE,)),
    "sured sust tcgen05.cp tcgen05.mma tcgen05.shift tcgen05.st": Semantics(False, (_NONE,) * 5),
    # Control
    "bra brx": Semantics(False, flow=Flow.BRANCH),
    "call": Semantics(flow=Flow.CALL),
    "exit ret trap": Semantics(False, flow=Flow.LEAVE),
}
_BY_OPCODE: dict[str, list[tuple[set[str], Semantics]]] = {}
for _spellings, _row in _ROWS.items():
    for _opcode, *_modifiers in (spelling.split(".") for spelling in _spellings.split()):
        _BY_OPCODE.setdefault(_opcode, []).append((set(_modifiers), _row))


def semantics(instruction: Instruction) -> Semantics:
    row = _row_for(instruction.opcode, instruction.modifiers)
    brackets = [type(operand) for operand in instruction.operands].count(Address)
    return row if brackets <= len(row.addresses) else UNKNOWN


@functools.lru_cache(4096)
def _row_for(opcode: str, modifiers: tuple[str, ...]) -> Semantics:
    fitting = [pair for pair in _BY_OPCODE.get(opcode, ()) if pair[0].issubset(modifiers)]
    return max(fitting, key=lambda pair: len(pair[0]))[1] if fitting else UNKNOWN


def is_special_register(name: str) -> bool:
    return bool(_SPECIAL_REGISTER.fullmatch(name))


def split_operands(instruction: Instruction) -> tuple[Operand | None, tuple[Operand, ...]]:
    """The operand that receives the result, if there is one, and the others."""
    row, operands = semantics(instruction), instruction.operands
    if not (operands and row.has_result) or isinstance(operands[0], Address) or row is UNKNOWN:
        return None, operands
    if row.flow is Flow.CALL and not isinstance(operands[0], Group):
        return None, operands
    return operands[0], operands[1:]


def registers_of(instruction: Instruction) -> tuple[list[Register], list[Register]]:
    """The registers that the instruction reads, and those that it writes.

    One that it may write only in part, or not at all, is in both, as its old value may survive.
    """
    row = semantics(instruction)
    result, sources = split_operands(instruction)
    read = [each for each in named_in(sources) if isinstance(each, Register)]
    written = [each for each in named_in([result]) if isinstance(each, Register)]
    if row is UNKNOWN:
        written = [*read, CARRY]
    elif "cc" in instruction.modifiers:
        written.append(CARRY)
    if instruction.opcode in _READ_CARRY:
        read.append(CARRY)
    may_survive = instruction.guard or row.reads_result or row is UNKNOWN
    read += [register for register in written if may_survive or register.selector]
    return ([instruction.guard, *read] if instruction.guard else read), written


def uses_carry(instruction: Instruction) -> bool:
    return "cc" in instruction.modifiers or instruction.opcode in _READ_CARRY


def is_float(instruction: Instruction) -> bool:
    return any(modifier.startswith(_FLOAT_TYPES) for modifier in instruction.modifiers)


def names_no_rounding(instruction: Instruction) -> bool:
    """Whether it works on floats and names no rounding, which lets ptxas fuse it."""
    return is_float(instruction) and _ROUNDINGS.isdisjoint(instruction.modifiers)


def is_integer_division(instruction: Instruction) -> bool:
    return instruction.opcode in ("div", "rem") and not is_float(instruction)


def state_space(access: Instruction) -> str | None:
    """The state space that it names. None stands for a generic address."""
    names = (modifier.partition("::")[0] for modifier in access.modifiers)
    return next((name for name in names if name in _SPACES), None)


def is_plain_global_load(load: Instruction) -> bool:
    """Any modifier but a space, a width and a type asks for an order or a cache."""
    is_load = load.opcode == "ld" and len(load.operands) == 2
    return is_load and load.modifiers[:-1] in (("global",), ("global", "v2"), ("global", "v4"))


def memory_operands(instruction: Instruction) -> list[tuple[Address | Element, Touch]]:
    """The addresses of a known instruction, each with what is done to the memory there."""
    addresses = [each for each in instruction.operands if isinstance(each, Address | Element)]
    return list(zip(addresses, semantics(instruction).addresses, strict=False))


def call_parts(
    call: Instruction,
) -> tuple[tuple[Operand, ...], Operand | None, tuple[Operand, ...]]:
    """A call's results, its callee and its arguments."""
    results, rest = split_operands(call)
    callee, arguments, *_ = (*rest, None, None)
    return (
        results.items if isinstance(results, Group) else (),
        callee,
        arguments.items if isinstance(arguments, Group) else (),
    )
