"""Writes what is known of one launch into its kernel."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import NamedTuple

from jaxcuda_ext._ptx import isa
from jaxcuda_ext._ptx.dataflow import (
    Definition,
    Form,
    KnownLaunch,
    Propagation,
    Ranges,
    Rounding,
    def_use_chains,
    leaves_rounding_open,
)
from jaxcuda_ext._ptx.ir import TYPE_BYTES, Field, Instruction, PtxModule, Register, Symbol
from jaxcuda_ext._ptx.passes.division import by_multiplying
from jaxcuda_ext._ptx.passes.editing import Editor, NotRewritableError, op
from jaxcuda_ext._ptx.references import reachable_functions


class Facts(NamedTuple):
    """All that a specialised kernel relies on."""

    launch: KnownLaunch
    read_only: frozenset[Field]  # pointers to arrays that nothing writes while the kernel runs
    aligned: frozenset[Field]  # pointers that are multiples of `alignment`
    alignment: int


def specialize(module: PtxModule, kernel: str, facts: Facts) -> PtxModule:
    """Folds the integers that follow from the facts, and marks read-only and aligned accesses.

    The parameters stay as they are. ptxas would fold too, but only after it has chosen which loops
    to unroll and how to divide.
    """
    return _Specializer(module, kernel, facts).run()


class _Specializer:
    def __init__(self, module: PtxModule, kernel: str, facts: Facts) -> None:
        self._module, self._kernel, self._facts = module, module.functions[kernel], facts
        self._analysis = Propagation(module, kernel, facts.launch)
        for instruction in self._analysis.reached:
            if isa.semantics(instruction) is isa.UNKNOWN:
                raise NotRewritableError(f"PTX line {instruction.line} is not understood")
        self._ranges = Ranges(self._kernel, self._analysis, facts.launch)
        self._editor = Editor(module, self._kernel)
        self._revealed: set[Definition] = set()  # those of which ptxas will now know more

    def run(self) -> PtxModule:
        writes = def_use_chains(self._kernel).writes
        for old in self._kernel.body.instructions:
            if old not in self._ranges.reached:
                self._editor.substitute(old, [])
                continue
            is_certain = self._ranges.passes_guard(old) == 1
            plain = replace(old, guard=None) if is_certain and old.guard else old
            if is_certain and (revealing := list(self._revealing(old, plain))):
                self._revealed.update(writes[old].values())
                self._editor.substitute(old, revealing)
            elif (new := list(self._cheaper(old, plain))) != [old]:
                self._editor.substitute(old, new)
        self._keep_rounding()
        return self._module.with_functions(self._editor.finish())

    def _revealing(self, old: Instruction, plain: Instruction) -> Iterator[Instruction]:
        """Instructions that show ptxas the constants that `old` makes, or its alignment."""
        constants = self._ranges.constants_from(old)
        # There is no move of a single byte.
        if moves := [_move(r, n) for r, n in constants.items() if not r.type.endswith("8")]:
            row, written = isa.semantics(old), isa.registers_of(old)[1]
            if row.addresses or row.flow is not isa.Flow.NEXT or len(moves) < len(written):
                yield plain
            yield from moves
        elif old.mnemonic == "cvta.to.global.u64":
            form, offset, origins = self._analysis.value_of(old, old.operands[1])
            is_aligned = offset is not None and offset % self._facts.alignment == 0
            if form is Form.ADDRESS and is_aligned and origins <= self._facts.aligned:
                # The mask changes nothing, but ptxas then joins neighbouring accesses.
                yield plain
                yield op("and.b64", old.operands[0], old.operands[0], -self._facts.alignment)

    def _cheaper(self, old: Instruction, plain: Instruction) -> Iterator[Instruction]:
        if isa.is_integer_division(old):
            x, y = (self._ranges.of(old, s).read_as(old.modifiers[-1]) for s in old.operands[1:])
            if y.number == 0:
                raise NotRewritableError(f"PTX line {old.line} may divide by zero")
            yield from by_multiplying(self._editor, plain, x, y.number) if y.number else [plain]
        elif _loads_only_from(self._analysis, old, self._facts.read_only):
            yield replace(plain, modifiers=("global", "nc", *old.modifiers[1:]))
        else:
            yield plain

    def _keep_rounding(self) -> None:
        rounding = Rounding(self._kernel, self._analysis, self._revealed)
        in_callees = (
            instruction
            for function in reachable_functions(self._module, self._kernel.name)
            if function.name != self._kernel.name
            for instruction in filter(leaves_rounding_open, function.body.instructions)
        )
        if fragile := next(in_callees, None) or rounding.fragile_result():
            raise NotRewritableError(
                f"ptxas might then round the {fragile.mnemonic} of PTX line {fragile.line} "
                "differently"
            )
        for old in self._kernel.body.instructions:
            if old in self._ranges.reached and (names := rounding.factors_to_hide(old)):
                self._editor.substitute(old, self._with_hidden(old, names))

    def _with_hidden(self, old: Instruction, names: Collection[str]) -> Iterator[Instruction]:
        """`old`, on copies of those registers that are mixed with a zero which ptxas cannot see."""
        result, *sources = old.operands
        if not (bits := 8 * TYPE_BYTES.get(f".{old.modifiers[-1]}", 0)):
            raise NotRewritableError(f"PTX line {old.line} is not understood")
        for index, source in enumerate(sources):
            if isinstance(source, Register) and source.name in names:
                size = self._editor.register("size", ".b32")
                sources[index] = copy = self._editor.register("hidden", f".b{bits}")
                yield op("mov.u32", size, Symbol("%dynamic_smem_size"))
                yield op("shr.u32", size, size, 31)
                yield op(f"cvt.u{bits}.u32", copy, size)
                yield op(f"xor.b{bits}", copy, copy, source, guard=old.guard)
        yield replace(old, operands=(result, *sources))


def _move(register: Register, number: int) -> Instruction:
    kind = "pred" if register.type == ".pred" else f"b{register.type[2:]}"
    return op(f"mov.{kind}", register, number)


def _loads_only_from(analysis: Propagation, load: Instruction, fields: Collection[Field]) -> bool:
    if not isa.is_plain_global_load(load):
        return False
    address = analysis.value_of(load, load.operands[1])
    return address.form is Form.ADDRESS and all(each in fields for each in address.origins)
