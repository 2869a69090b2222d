"""Acts on the notes that a derivative left on its instructions, once it is to be assembled.

A further derivative starts from the code before this, which is simpler and means the same.
"""

from dataclasses import replace

from jaxcuda_ext._ptx.ir import Address, Function, Immediate, Instruction, Register, Symbol
from jaxcuda_ext._ptx.passes.derivatives.code import (
    ALL_LANES,
    LANE_BITS,
    Code,
    Namer,
    as_blocks,
    hint,
)
from jaxcuda_ext._ptx.passes.derivatives.lanes import zero
from jaxcuda_ext._ptx.passes.derivatives.rounds import MeetingPoint
from jaxcuda_ext._ptx.passes.derivatives.shuffles import shuffled, summed_across


def finished(kernel: Function) -> Function:
    code = Code(Namer("f"))
    meeting_point = MeetingPoint(code)
    for block in kernel.body.blocks:
        code.items += [block.label] if block.label else []
        for step in block.instructions:
            code.origin = step
            plain = replace(step, pragmas=tuple(p for p in step.pragmas if not p.startswith("jx ")))
            if zeros := hint(step, "zeros"):
                _product(code, plain, int(zeros))
            elif hint(step, "clears"):
                space, kind = step.modifiers
                code.emit(f"atom.{space}.exch.b{kind[1:]}", *step.operands, 0)
            elif lanes := hint(step, "surely"):
                _combined(code, plain, int(lanes))
            elif lanes := hint(step, "maybe"):
                _combined_if_alike(code, plain, int(lanes))
            elif hint(step, "meets"):
                meeting_point.visit()
            elif hint(step, "skips"):
                kind = step.modifiers[-1]
                counts = code.test(f"neu.{kind}", step.operands[1], zero(kind))
                code.items.append(replace(plain, guard=counts))
            else:
                code.items.append(plain)
    meeting_point.close_loop()
    return kernel.with_body(replace(kernel.body, blocks=as_blocks(code.items)))


def _product(code: Code, step: Instruction, zeros: int) -> None:
    """It is zero if one of its first `zeros` factors is, whatever the other is."""
    kind, (result, *sources) = step.modifiers[-1], step.operands
    if isinstance(sources[1], Immediate) and abs(sources[1].number) < float("inf"):
        code.items.append(step)
        return
    product = code.value(kind, step.mnemonic, *sources)
    counts = code.test(f"neu.{kind}", sources[0], zero(kind))
    if zeros > 1:
        counts = code.value("pred", f"setp.neu.and.{kind}", sources[1], zero(kind), counts)
    code.emit(f"selp.{kind}", result, product, sources[2] if sources[2:] else zero(kind), counts)


def _combined(code: Code, step: Instruction, lane_bits: int) -> None:
    """The lanes that differ in those bits add to one address, so one adds their sum."""
    address, value = step.operands
    assert isinstance(value, Register)
    total = summed_across(code, value, lane_bits)
    lane = code.value("b32", "and.b32", code.value("b32", "mov.u32", Symbol("%laneid")), lane_bits)
    code.emit(step.mnemonic, address, total, guard=code.test("eq.u32", lane, 0))


def _combined_if_alike(code: Code, step: Instruction, lane_bits: int) -> None:
    """As `_combined`, if the whole warp turns out to be there with such addresses."""
    address, done = step.operands[0], code.namer.label()
    assert isinstance(address, Address)
    assert isinstance(address.base, Register)
    with code.only_if(code.test("eq.s32", code.value("b32", "activemask.b32"), ALL_LANES)):
        own = code.value("b32", f"cvt.u32.u{address.base.type[2:]}", address.base)
        leader = code.value(
            "b32", "and.b32", code.value("b32", "mov.u32", Symbol("%laneid")), ~lane_bits
        )
        is_same = code.test("eq.u32", own, shuffled(code, own, "idx", leader, LANE_BITS, ALL_LANES))
        with code.only_if(code.value("pred", "vote.sync.all.pred", is_same, ALL_LANES)):
            _combined(code, step, lane_bits)
            code.jump(done)
    code.items += [step, done]
