"""wgmma: four warps multiply matrices, of which one or both are in shared memory.

The result is computed at once. `Interlocks` keeps it from being used before its wait.
"""

from collections.abc import Callable

import numpy as np

from jaxcuda_ext._interpret.arithmetic import ELEMENT_BITS, multiplier, unpack
from jaxcuda_ext._interpret.faults import Unsupported
from jaxcuda_ext._interpret.matrices import descriptors, layouts
from jaxcuda_ext._interpret.matrices.fragments import Fragment, uniform
from jaxcuda_ext._interpret.matrices.moves import ROW_BYTES, read_parts
from jaxcuda_ext._interpret.matrices.spelling import read_spelling, unsupported_form
from jaxcuda_ext._interpret.memory import Access
from jaxcuda_ext._interpret.operands import Operands, elements, expect_operands
from jaxcuda_ext._interpret.state import Lanes, Step
from jaxcuda_ext._interpret.values import WARP_SIZE, WARPGROUP_SIZE, Array
from jaxcuda_ext._ptx import Immediate, Instruction, Operand

_WARPS = WARPGROUP_SIZE // WARP_SIZE
_M, _K_BITS = 64, 256
_FACTORS = {
    "f16": ("f16", "e4m3", "e5m2"),
    "f32": ("f16", "e4m3", "e5m2", "bf16", "tf32"),
    "s32": ("s8", "u8", "b1"),
}
_READ = Access("shared", ROW_BYTES, writes=False)

_MatrixReader = Callable[[Lanes], Array]


def start(instruction: Instruction, operands: Operands) -> Step:
    shape, types, _, _, flags = read_spelling(instruction, "mma_async", "satfinite", "and", "popc")
    if len(types) != 3 or len(shape) != 3 or not set(types[1:]) <= set(_FACTORS.get(types[0], ())):
        raise unsupported_form()
    (m, n, k), (d_type, a_type, b_type) = shape, types
    if m != _M or n % 8 or any(k * ELEMENT_BITS[each] != _K_BITS for each in types[1:]):
        raise unsupported_form()
    d, a, b, accumulates, *constants = expect_operands(instruction, 4, 6, 7, 8)
    values = [_constant(each) for each in constants]
    sign = -1 if values[:2].count(-1) == 1 else 1
    transposes_a, transposes_b = map(bool, [0, 0, *values[2:]][-2:])

    of_warp = (m // _WARPS, n, k)
    layout = layouts.of_mma("d", of_warp, d_type)
    sums = Fragment(operands, d, layout, d_type)
    result = Fragment(operands, d, layout, d_type, is_result=True)
    read_a: _MatrixReader
    if len(elements(a)) > 1:
        read_a = Fragment(operands, a, layouts.of_mma("a", of_warp, a_type), a_type).read
    else:
        read_a = _in_shared(instruction, operands, a, a_type, m, transposes_a, is_split=True)
    read_b = _in_shared(instruction, operands, b, b_type, n, transposes_b, is_split=False)
    read_accumulates = operands.reader(accumulates, "pred")
    multiply = multiplier("wgmma", k, (*types, d_type), flags)

    def step(lanes: Lanes) -> None:
        left, right = read_a(lanes).reshape(-1, m, k), read_b(lanes).swapaxes(1, 2)
        earlier = sums.read(lanes).reshape(-1, m, n)
        earlier[~uniform(lanes, read_accumulates(lanes), "scale-d", WARPGROUP_SIZE)] = 0
        result.write(lanes, multiply(sign * left, right, earlier))

    return step


def fence(instruction: Instruction, operands: Operands) -> Step:
    return lambda lanes: None


def commit(instruction: Instruction, operands: Operands) -> Step:
    return lambda lanes: lanes.batch.products.commit(lanes.threads)


def wait(instruction: Instruction, operands: Operands) -> Step:
    in_flight = _constant(expect_operands(instruction, 1)[0])
    return lambda lanes: lanes.batch.products.wait(lanes.threads, in_flight)


def _constant(operand: Operand) -> int:
    if not isinstance(operand, Immediate):
        raise Unsupported("its count, signs and transposes must be constants")
    return (operand.value + 2**31) % 2**32 - 2**31


def _in_shared(
    instruction: Instruction,
    operands: Operands,
    descriptor: Operand,
    type_: str,
    size: int,
    is_transposed: bool,
    *,
    is_split: bool,
) -> _MatrixReader:
    """Reads a `size` by K matrix for each warpgroup.

    Each warp reads a quarter of one that `is_split`, and otherwise the whole.
    """
    read_descriptor, statics = operands.reader(descriptor, "b64"), operands.symbols.statics
    outer = np.tile(np.arange(0, size, 8), 16) if is_transposed else np.arange(size).repeat(2)
    readers = outer * _WARPS // size * WARP_SIZE * is_split

    def read(lanes: Lanes) -> Array:
        batch, leaders = lanes.batch, lanes.threads[::WARPGROUP_SIZE]
        given = uniform(lanes, read_descriptor(lanes), "matrix descriptor", WARPGROUP_SIZE)
        starts = descriptors.start_addresses(batch, statics, leaders, given)
        addresses = descriptors.row_addresses(starts, given, size, is_transposed=is_transposed)
        threads = (leaders[:, None] + readers).ravel()
        parts = batch.memory.locate(_READ, threads, addresses.ravel().view(np.uint64))
        rows = read_parts(batch, parts, ROW_BYTES, instruction.line)
        for part in parts:
            batch.products.hold(part, ROW_BYTES, instruction)
            for other in () if is_split else range(WARP_SIZE, WARPGROUP_SIZE, WARP_SIZE):
                same = part._replace(threads=part.threads + other)
                batch.races.read(same, ROW_BYTES, instruction.line)
        matrix = unpack(rows.view(np.uint32).reshape(*addresses.shape[:2], -1), type_)
        return matrix.swapaxes(1, 2) if is_transposed else matrix

    return read
