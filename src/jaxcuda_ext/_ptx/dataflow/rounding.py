"""Finds floating-point results whose last bits could change if ptxas knew more constants.

ptxas is free in three ways. It works out an approximate instruction on constants more exactly than
the GPU does. It fuses a product with a sum, unless either names its rounding, wherever the two come
to lie in one block. And it merges a factor that is a power of two into a neighbouring product.
"""

from collections.abc import Collection, Iterable, Iterator

from jaxcuda_ext._ptx import isa
from jaxcuda_ext._ptx.dataflow.chains import Chains, Definition, Merge, def_use_chains
from jaxcuda_ext._ptx.dataflow.propagation import Propagation
from jaxcuda_ext._ptx.ir import Function, Immediate, Instruction

_APPROXIMATE = frozenset({"approx", "full"})
_PASS_A_VALUE_ON = ("mov", "selp", "slct", "neg", "abs")
_SCALES = (1 / 8, 1 / 4, 1 / 2, 1, 2, 4, 8)  # what a product can be scaled by at no cost
_SUMS = ("add", "sub")
# One operand that varies is enough to make their float result vary.
_ARITHMETIC = ("add", "sub", "mul", "fma", "mad", "div", "min", "max")


def leaves_rounding_open(instruction: Instruction) -> bool:
    is_open_product = _is_product(instruction) and isa.names_no_rounding(instruction)
    return is_open_product or _is_approximate(instruction)


class Rounding:
    """What ptxas might do to a kernel's floats, once it knows the `constants`."""

    def __init__(
        self, kernel: Function, analysis: Propagation, constants: Collection[Definition]
    ) -> None:
        self._chains, self._analysis = def_use_chains(kernel), analysis
        self._reached = [each for each in kernel.body.instructions if each in analysis.reached]
        self._blocks = {each: block for block in kernel.body.blocks for each in block.instructions}
        found = _may_be_constant(self._chains, analysis, self._reached, constants)
        self._foldable = {each for each in found if not _is_literal(self._chains, each)}

    def fragile_result(self) -> Instruction | None:
        """An instruction that might then give other bits, even with its factors hidden."""
        approximations = filter(self._may_fold, filter(_is_approximate, self._reached))
        return self._fusible_product() or next(approximations, None)

    def factors_to_hide(self, instruction: Instruction) -> list[str]:
        """The registers of a product or a quotient that ptxas must not see as constants."""
        if not _is_product(instruction):
            return []
        return [
            name
            for name, source in self._chains.reads[instruction].items()
            # An earlier product varies once its own factors are hidden.
            if source in self._foldable
            and not (source.instruction and _is_product(source.instruction))
        ]

    def _may_fold(self, instruction: Instruction) -> bool:
        return not self._foldable.isdisjoint(self._chains.reads[instruction].values())

    def _fusible_product(self) -> Instruction | None:
        for product in filter(_is_product, self._reached):
            for user in self._users_of(product):
                if isa.names_no_rounding(product) and _may_add(user):
                    return product
                may_merge = _is_product(user) and (_is_scaling(product) or _is_scaling(user))
                if may_merge and not self._always_met(product, user):
                    return product
        return None

    def _users_of(self, product: Instruction) -> Iterator[Instruction]:
        """Those that may get its result unchanged."""
        seen, pending = set[Definition](), list(self._chains.writes[product].values())
        while pending:
            if (definition := pending.pop()) in seen:
                continue
            seen.add(definition)
            for user in definition.users:
                if isinstance(user, Merge):
                    pending.append(user)
                elif user in self._analysis.reached:
                    yield user
                    if self._may_pass_on(user):
                        pending += self._chains.writes[user].values()

    def _always_met(self, first: Instruction, second: Instruction) -> bool:
        """Whether ptxas could merge them in the untouched kernel too."""
        users = {user for result in self._chains.writes[first].values() for user in result.users}
        is_guarded = first.guard or second.guard
        return users == {second} and not is_guarded and self._blocks[first] is self._blocks[second]

    def _may_pass_on(self, user: Instruction) -> bool:
        """With the right constant, a mask or a sum changes nothing."""
        may_vanish = self._may_fold(user) and (user.opcode in _SUMS or not isa.is_float(user))
        return may_vanish or user.opcode in _PASS_A_VALUE_ON or bool(user.guard)


def _is_approximate(instruction: Instruction) -> bool:
    return not _APPROXIMATE.isdisjoint(instruction.modifiers)


def _is_product(instruction: Instruction) -> bool:
    """A division may end in one."""
    return instruction.opcode in ("mul", "div") and isa.is_float(instruction)


def _is_scaling(product: Instruction) -> bool:
    return any(isinstance(x, Immediate) and abs(x.number) in _SCALES for x in product.operands)


def _may_add(user: Instruction) -> bool:
    """ptxas may turn a local array into registers, and inline a call."""
    is_sum = user.opcode in _SUMS and isa.names_no_rounding(user)
    is_kept = user.opcode == "st" and {"global", "shared"}.isdisjoint(user.modifiers)
    return is_sum or is_kept or user.opcode == "call"


def _may_be_constant(
    chains: Chains,
    analysis: Propagation,
    reached: Iterable[Instruction],
    constants: Collection[Definition],
) -> set[Definition]:
    """Those that may be constant in some copy of the code, such as a loop's first step."""
    found: set[Definition] = set()
    pending = [*constants]
    for instruction in reached:
        if _makes_a_constant(instruction):
            pending += chains.writes[instruction].values()
    while pending:
        if (definition := pending.pop()) not in found:
            found.add(definition)
            pending += _constant_results(chains, analysis, definition, found)
    return found


def _makes_a_constant(instruction: Instruction) -> bool:
    sources = isa.split_operands(instruction)[1]
    if instruction.opcode in _PASS_A_VALUE_ON:
        return any(isinstance(each, Immediate) for each in sources)
    if instruction.opcode == "ld":
        return {"global", "shared", "const", "param"}.isdisjoint(instruction.modifiers)
    return instruction.opcode == "call" or all(isinstance(each, Immediate) for each in sources)


def _constant_results(
    chains: Chains, analysis: Propagation, definition: Definition, found: set[Definition]
) -> Iterator[Definition]:
    for user in definition.users:
        if isinstance(user, Merge):
            if definition in analysis.inputs_of(user):
                yield user
        elif user in analysis.reached and (user.guard or not isa.semantics(user).addresses):
            needs_all = user.opcode in _ARITHMETIC and isa.is_float(user) and not user.guard
            if not needs_all or found.issuperset(chains.reads[user].values()):
                yield from chains.writes[user].values()


def _is_literal(chains: Chains, definition: Definition) -> bool:
    """Whether ptxas has always known it."""
    made_by = definition.instruction
    return made_by is not None and made_by.opcode == "mov" and not chains.reads[made_by]
