"""mma and wmma.mma: a warp multiplies matrices that are in its registers."""

from collections.abc import Sequence

from jaxcuda_ext._interpret.arithmetic import PRODUCT_FLAGS, multiplier
from jaxcuda_ext._interpret.faults import Unsupported
from jaxcuda_ext._interpret.matrices import layouts
from jaxcuda_ext._interpret.matrices.fragments import Fragment
from jaxcuda_ext._interpret.matrices.spelling import Shape, read_spelling, unsupported_form
from jaxcuda_ext._interpret.operands import Operands, expect_operands
from jaxcuda_ext._interpret.state import Lanes, Step
from jaxcuda_ext._ptx import Instruction

_MMA_SHAPES: dict[str, list[Shape]] = {
    "f16": [(16, 8, 8), (16, 8, 16), (8, 8, 4)],
    "bf16": [(16, 8, 8), (16, 8, 16)],
    "tf32": [(16, 8, 4), (16, 8, 8)],
    "f64": [(8, 8, 4), (16, 8, 4), (16, 8, 8), (16, 8, 16)],
    **{name: [(16, 8, 16), (16, 8, 32)] for name in ("e4m3", "e5m2")},
    **{name: [(8, 8, 16), (16, 8, 16), (16, 8, 32)] for name in ("s8", "u8")},
    **{name: [(8, 8, 32), (16, 8, 32), (16, 8, 64)] for name in ("s4", "u4")},
    "b1": [(8, 8, 128), (16, 8, 128), (16, 8, 256)],
}
_WMMA_FACTORS: dict[Shape, tuple[str, ...]] = {
    **dict.fromkeys([(16, 16, 16), (8, 32, 16), (32, 8, 16)], ("f16", "bf16", "s8", "u8")),
    (16, 16, 8): ("tf32",),
    (8, 8, 4): ("f64",),
    (8, 8, 32): ("s4", "u4"),
    (8, 8, 128): ("b1",),
}
_SUMS = ("f16", "f32", "f64", "s32")


def mma(instruction: Instruction, operands: Operands) -> Step:
    shape, types, orders, _, flags = read_spelling(instruction, *PRODUCT_FLAGS)
    if len(types) != 4 or len(orders) != 2 or not {types[0], types[3]}.issubset(_SUMS):
        raise unsupported_form()
    if any(shape not in _MMA_SHAPES.get(factor, ()) for factor in types[1:3]):
        raise unsupported_form()
    if (shape, types[1]) == ((8, 8, 4), "f16"):
        held = list(map(layouts.of_quad_pairs, "dabc", ("", *orders, ""), types))
    elif orders == ("row", "col"):
        held = [layouts.of_mma(matrix, shape, t) for matrix, t in zip("dabc", types, strict=True)]
    else:
        raise unsupported_form()
    return _product(instruction, operands, shape, held, types, flags)


def wmma(instruction: Instruction, operands: Operands) -> Step:
    shape, types, _, _, flags = read_spelling(instruction, "mma", *PRODUCT_FLAGS)
    if len(types) == 2:
        types = (types[0], "f16", "f16", types[1])
    if len(types) != 4:
        raise unsupported_form()
    held = [wmma_layout(matrix, shape, t) for matrix, t in zip("dabc", types, strict=True)]
    return _product(instruction, operands, shape, held, types, flags)


def wmma_layout(matrix: str, shape: Shape, type_: str) -> layouts.Layout:
    if shape not in _WMMA_FACTORS or type_ not in (
        _WMMA_FACTORS[shape] if matrix in "ab" else _SUMS
    ):
        raise unsupported_form()
    return layouts.of_wmma(matrix, shape, type_)


def _product(
    instruction: Instruction,
    operands: Operands,
    shape: Shape,
    held: Sequence[layouts.Layout],
    types: Sequence[str],
    flags: frozenset[str],
) -> Step:
    if "satfinite" in flags and types[0] != "s32":
        raise Unsupported(".satfinite is supported only for integers")
    result, *sources = zip(expect_operands(instruction, 4), held, types, strict=True)
    d = Fragment(operands, *result, is_result=True)
    a, b, c = (Fragment(operands, *source) for source in sources)
    multiply = multiplier(instruction.opcode, shape[2], types, flags)

    def step(lanes: Lanes) -> None:
        d.write(lanes, multiply(a.read(lanes), b.read(lanes), c.read(lanes)))

    return step
