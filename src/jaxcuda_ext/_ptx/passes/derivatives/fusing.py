"""Fixes how each product and sum rounds.

Where neither names its rounding, ptxas may fuse them in one copy of the code and not in another,
and the two copies would then branch differently.
"""

from dataclasses import replace
from typing import NamedTuple

from jaxcuda_ext._ptx import isa
from jaxcuda_ext._ptx.ir import Instruction, Operand, Register
from jaxcuda_ext._ptx.passes.derivatives.code import Code, Namer
from jaxcuda_ext._ptx.passes.derivatives.graph import Scope

_FUSED_FORMS = (("f32",), ("ftz", "f32"), ("f64",))


class OpenResults(NamedTuple):
    """Those of the instructions that left their rounding open."""

    products: set[Operand]  # with their copies and negations
    sums: list[Operand]
    doubtful: list[Operand]  # the sums that ptxas may have fused


def fuse_products(whole: Scope, namer: Namer) -> OpenResults:
    """Values must have one writer."""
    products, sums, doubtful = found = OpenResults(set(), [], [])
    for node in whole.nodes:
        code, nearby = Code(namer), dict[Operand, Instruction]()
        for step in node.steps:
            code.origin = step
            has_product = not products.isdisjoint(step.operands[1:])
            if not _is_open(step):
                code.items.append(step)
                products.update(step.operands[: has_product and step.opcode in ("mov", "neg")])
                continue
            if step.opcode == "mul":
                products.add(step.operands[0])
                nearby[step.operands[0]] = step
            else:
                sums.append(step.operands[0])
                if has_product:
                    doubtful.append(step.operands[0])
            if step.opcode == "mul" or not _fused(code, step, nearby):
                code.items.append(replace(step, modifiers=("rn", *step.modifiers)))
        node.steps = list(code.instructions)
    return found


def _is_open(step: Instruction) -> bool:
    return step.opcode in ("add", "sub", "mul") and isa.names_no_rounding(step)


def _fused(code: Code, total: Instruction, products: dict[Operand, Instruction]) -> bool:
    """Writes a sum as an `fma`, if one of its terms is among the products."""
    result, *terms = total.operands
    for position, term in enumerate(terms):
        product = products.get(term)
        if product and product.modifiers == total.modifiers and total.modifiers in _FUSED_FORMS:
            sources, kind = [*product.operands[1:], terms[1 - position]], total.modifiers[-1]
            if total.opcode == "sub":
                at = 0 if position else 2
                sources[at] = code.value(kind, f"neg.{kind}", sources[at])
            assert isinstance(result, Register)
            code.emit(".".join(("fma.rn", *total.modifiers)), result, *sources)
            return True
    return False
