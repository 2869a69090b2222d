"""Brings a kernel to the plain form in which it is differentiated."""

from collections.abc import Iterator
from dataclasses import replace

from jaxcuda_ext._ptx import isa
from jaxcuda_ext._ptx.dataflow import Propagation, bits_of
from jaxcuda_ext._ptx.ir import (
    Function,
    Immediate,
    Instruction,
    PtxModule,
    Register,
    Symbol,
    Vector,
)
from jaxcuda_ext._ptx.maths import MATHS_PREFIX
from jaxcuda_ext._ptx.passes.derivatives.arenas import ACCESSES
from jaxcuda_ext._ptx.passes.derivatives.code import ALL_LANES, bit_type, refusal
from jaxcuda_ext._ptx.passes.editing import Editor, op

_TENSOR_CORES = frozenset({"mma", "wmma", "wgmma", "ldmatrix", "stmatrix", "movmatrix", "tcgen05"})
_HINTS = frozenset({"prefetch", "prefetchu", "applypriority", "fence", "membar", "griddepcontrol"})
_DROPPED_CALLS = ("vprintf", "__assertfail")


def with_plain_copies(module: PtxModule, kernel: Function) -> Function:
    """An asynchronous copy may as well be made at once, by a load and a store."""
    editor = Editor(module, kernel)
    for old in kernel.body.instructions:
        if old.opcode != "cp" or "bulk" in old.modifiers or "mbarrier" in old.modifiers:
            continue
        match old.operands:
            case target, source, Immediate(size), *rest if rest in ([], [Immediate(size)]):
                words = [editor.register("word", ".b32") for _ in range(size // 4)]
                data, kind = (
                    (Vector(tuple(words)), f"v{size // 4}.b32") if size > 4 else (words[0], "b32")
                )
                load = op(f"ld.global.{kind}", data, source, guard=old.guard)
                editor.substitute(
                    old, [load, op(f"st.shared.{kind}", target, data, guard=old.guard)]
                )
            case [] | [_]:
                editor.substitute(old, [])
    return editor.finish()


def check_instruction(step: Instruction) -> None:
    """Refuses what no derivative could run again, whether or not a tangent reaches it."""
    row = isa.semantics(step)
    if step.opcode in _TENSOR_CORES:
        raise refusal(step, "it uses tensor cores")
    if row is isa.UNKNOWN:
        raise refusal(step, "it has an instruction that is not known")
    if any("cluster" in each for each in (step.opcode, *step.modifiers)) or step.opcode == "mapa":
        raise refusal(step, "its blocks exchange data within a cluster")
    is_other_access = row.addresses and step.opcode not in (*ACCESSES, *_HINTS, "createpolicy")
    if is_other_access or step.opcode in ("alloca", "setmaxnreg"):
        raise refusal(step, "it uses memory in a way that has no derivative")
    if step.opcode == "call":
        callee = isa.call_parts(step)[1]
        name = callee.name if isinstance(callee, Symbol) else "a function through a pointer"
        if not name.startswith(MATHS_PREFIX) and name not in _DROPPED_CALLS:
            raise refusal(step, f"it calls {name}, which cannot be inlined")


def is_printing(step: Instruction) -> bool:
    return step.opcode == "call" and isa.call_parts(step)[1] == Symbol("vprintf")


def simplified(
    editor: Editor, old: Instruction, analysis: Propagation, dynamic_bytes: int | None
) -> Iterator[Instruction]:
    """The instructions that stand for one, with the launch's integers written in."""
    if old not in analysis.reached or old.opcode in _HINTS:
        return
    written = isa.registers_of(old)[1]
    numbers = [each.number for each in analysis.results_of(old)]
    is_foldable = not old.guard and len(numbers) == len(written) and old.opcode != "call"
    known = [
        (register, number)
        for register, number in zip(written if is_foldable else (), numbers, strict=False)
        if number is not None and _is_whole(register)
    ]
    if len(known) < len(written) or not known:
        yield from _exact(editor, old, dynamic_bytes)
    for register, number in known:
        yield op(f"mov.{bit_type(register)}", register, number)


def _is_whole(register: Register) -> bool:
    return not register.selector and (bits_of(register.type[1:]) or 8) != 8


def _exact(editor: Editor, old: Instruction, dynamic_bytes: int | None) -> Iterator[Instruction]:
    if old.opcode == "activemask":
        # This is the same wherever the warp is known to be together, and elsewhere it is refused.
        yield op("mov.pred", true := editor.register("true", ".pred"), 1)
        vote = op("vote.sync.ballot.b32", old.operands[0], true, ALL_LANES, guard=old.guard)
        yield replace(vote, pragmas=("jx active mask",))
    elif old.operands[1:] == (Symbol("%dynamic_smem_size"),) and dynamic_bytes is not None:
        yield replace(old, operands=(old.operands[0], Immediate(dynamic_bytes)))
    else:
        yield old
