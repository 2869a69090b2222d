"""Sends derivatives along a warp shuffle, and back."""

from jaxcuda_ext._ptx.ir import Instruction, Operand, Register, Symbol, Vector
from jaxcuda_ext._ptx.passes.derivatives.code import ALL_LANES, LANE_BITS, WARP_SIZE, Code
from jaxcuda_ext._ptx.passes.derivatives.graph import Node
from jaxcuda_ext._ptx.passes.derivatives.lanes import Slope, plus, type_of, zero
from jaxcuda_ext._ptx.passes.derivatives.study import Study

MODES = ("up", "down", "bfly", "idx")


def shuffled(code: Code, value: Register, mode: str, *controls: Operand | int) -> Register:
    """`controls` are the lane or distance, the clamp, and the mask."""
    if type_of(value) != "f64":
        return code.value(type_of(value), f"shfl.sync.{mode}.b32", value, *controls)
    halves = code.namer.register(".b32"), code.namer.register(".b32")
    code.emit("mov.b64", Vector(halves), value)
    moved = tuple(shuffled(code, each, mode, *controls) for each in halves)
    return code.value("f64", "mov.b64", Vector(moved))


def summed_across(code: Code, value: Register, lane_bits: int) -> Register:
    """The sum over the lanes that differ only in those bits. The whole warp must be there."""
    for bit in (1 << n for n in range(LANE_BITS.bit_length()) if lane_bits >> n & 1):
        value = plus(code, value, shuffled(code, value, "bfly", bit, LANE_BITS, ALL_LANES))
    return value


def mode_of(shuffle: Instruction) -> str:
    return next(each for each in shuffle.modifiers if each in MODES)


def sent_back(
    study: Study, code: Code, shuffle: Instruction, node: Node, adjoint: Register
) -> Register:
    """The sum of the adjoints of all the lanes that read this one."""
    mode, (lane_or_distance, clamp, mask) = mode_of(shuffle), shuffle.operands[2:]
    is_regular = not any(
        study.variation.of(each, node) & LANE_BITS for each in (lane_or_distance, clamp)
    )
    lane = code.value("b32", "mov.u32", Symbol("%laneid"))
    present = code.value("b32", "vote.sync.ballot.b32", code.value("pred", "mov.pred", 1), mask)

    def from_reader(reader: Register, source: Register) -> tuple[Register, Slope]:
        bit = code.value("b32", "and.b32", code.value("b32", "shr.u32", present, reader), 1)
        reads_this = code.value(
            "pred", "setp.eq.and.u32", source, lane, code.test("ne.u32", bit, 0)
        )
        return shuffled(code, adjoint, "idx", reader, LANE_BITS, mask), Slope(condition=reads_this)

    if is_regular and mode != "idx":  # One other lane may read this one, and so may itself.
        undo = {"up": "add.s32", "down": "sub.s32", "bfly": "xor.b32"}[mode]
        reader = code.value(
            "b32", "and.b32", code.value("b32", undo, lane, lane_or_distance), LANE_BITS
        )
        total = plus(code, None, *from_reader(reader, _source(code, shuffle, reader)))
        is_own = code.test("eq.u32", _source(code, shuffle, lane), lane)
        is_own = code.value("pred", "setp.ne.and.u32", reader, lane, is_own)
        return plus(code, total, adjoint, Slope(condition=is_own))

    kind, source = type_of(adjoint), _source(code, shuffle, lane)
    total, done = code.value(kind, f"mov.{kind}", zero(kind)), code.namer.label()
    limits = study.program.constant(clamp)
    if is_regular and limits is not None and limits & LANE_BITS == LANE_BITS:  # a broadcast
        with code.only_if(code.test("eq.s32", present, ALL_LANES)):
            summed = summed_across(code, adjoint, ~(limits >> 8) & LANE_BITS)
            code.emit(f"selp.{kind}", total, summed, total, code.test("eq.u32", source, lane))
            code.jump(done)
    reader = code.value("b32", "mov.u32", 0)
    again = code.here()
    theirs = shuffled(code, source, "idx", reader, LANE_BITS, mask)
    code.emit(f"mov.{kind}", total, plus(code, total, *from_reader(reader, theirs)))
    code.emit("add.s32", reader, reader, 1)
    code.jump(again, code.test("lt.u32", reader, WARP_SIZE))
    code.items.append(done)
    return total


def _source(code: Code, shuffle: Instruction, lane: Register) -> Register:
    """The lane that `lane` reads, as PTX defines it, given this thread's operands."""

    def integer(mnemonic: str, *sources: Operand | int) -> Register:
        return code.value("b32", mnemonic, *sources)

    mode, (wanted, clamp, _) = mode_of(shuffle), shuffle.operands[2:]
    segment = integer("and.b32", integer("shr.u32", clamp, 8), LANE_BITS)
    within, first = integer("xor.b32", segment, LANE_BITS), integer("and.b32", lane, segment)
    limit = integer("or.b32", first, integer("and.b32", clamp, within))
    if mode == "idx":
        source = integer("or.b32", first, integer("and.b32", wanted, within))
    else:
        step = {"up": "sub.s32", "down": "add.s32", "bfly": "xor.b32"}[mode]
        source = integer(step, lane, integer("and.b32", wanted, LANE_BITS))
    is_valid = code.test("ge.s32" if mode == "up" else "le.s32", source, limit)
    return integer("selp.b32", source, lane, is_valid)
