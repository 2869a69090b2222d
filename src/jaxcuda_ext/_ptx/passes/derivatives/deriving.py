"""Makes the kernel of a derivative, from a study of the kernel itself."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import NamedTuple

from jaxcuda_ext._ptx.ir import Directive, Instruction, PtxModule, Variable
from jaxcuda_ext._ptx.passes.derivatives.adjoint import write_adjoint
from jaxcuda_ext._ptx.passes.derivatives.arenas import Arena
from jaxcuda_ext._ptx.passes.derivatives.code import Code, as_blocks
from jaxcuda_ext._ptx.passes.derivatives.finishing import finished
from jaxcuda_ext._ptx.passes.derivatives.linking import with_maths
from jaxcuda_ext._ptx.passes.derivatives.preparing import is_printing
from jaxcuda_ext._ptx.passes.derivatives.shadows import Extra, Shadows, aligned
from jaxcuda_ext._ptx.passes.derivatives.study import Question, Study
from jaxcuda_ext._ptx.passes.derivatives.tangent import write_tangent
from jaxcuda_ext._ptx.passes.editing import NotRewritableError, op

_TUNING = (".maxntid", ".reqntid", ".maxnreg", ".minnctapersm", ".maxnctapersm")


class Derivative(NamedTuple):
    module: PtxModule  # to assemble
    with_maths_calls: PtxModule  # to differentiate again
    extras: tuple[Extra, ...]
    dynamic_bytes: int | None
    used: frozenset[int]  # the kernel's own arrays that it still reads or writes
    written: frozenset[int]
    compared: frozenset[int]  # those that must not share an address


def varied_arrays(question: Question) -> frozenset[int]:
    """Those that have a tangent when the kernel ends."""
    study = Study(question)
    return frozenset(
        a.array for a in study.arenas.all if a.array is not None and study.tangents.has(a)
    )


def tangent_kernel(
    question: Question, results: Collection[int], *, with_values: bool
) -> Derivative:
    """Its shadows start as the arrays' tangents, and those of `results` end as theirs.

    `with_values`, it also does all that the kernel does.
    """
    study = Study(question)
    if with_values and any(map(is_printing, study.program.steps)):
        raise NotRewritableError("it prints")
    study.focus(results, is_reversed=False)
    shadows = Shadows(study)
    return _derivative(study, shadows, *write_tangent(study, shadows, with_values=with_values))


def adjoint_kernel(
    question: Question, results: Collection[int], max_steps: int | None
) -> Derivative:
    """The shadows of `results` start as their cotangents, and the varied arrays' end as theirs."""
    study = Study(question)
    study.focus(results, is_reversed=True)
    shadows = Shadows(study)
    seeded = {arena for arena in study.arenas.all if arena.array in results}
    return _derivative(study, shadows, *write_adjoint(study, shadows, seeded, max_steps))


def _derivative(study: Study, shadows: Shadows, code: Code, steps: set[Instruction]) -> Derivative:
    question, kernel = study.question, study.kernel
    blocks = as_blocks([*shadows.prologue.items, *code.items, op("ret")])
    directives = {name: value for name, value in kernel.directives.items() if name not in _TUNING}
    # ptxas then keeps to the registers with which the block still fits.
    directives[".maxntid"] = (study.integers.threads,)
    body = replace(kernel.body, blocks=blocks, targets={})
    kernel = shadows.declared_in(replace(kernel, directives=directives).with_body(body))
    items = [
        aligned(i) if isinstance(i, Variable) else i
        for i in study.module.with_functions(kernel).items
    ]
    first = next(index for index, item in enumerate(items) if not isinstance(item, Directive))
    items[first:first] = shadows.module_variables
    plain = with_maths(
        replace(study.module, items=tuple(items)), kernel.name, question.library, only_partials=True
    )
    final = plain.with_functions(finished(plain.functions[kernel.name]))

    def arrays(arenas: Iterable[Arena]) -> frozenset[int]:
        return frozenset(arena.array for arena in arenas if arena.array is not None)

    uses = [use for step, use in study.uses.items() if step in steps]
    return Derivative(
        with_maths(final, kernel.name, question.library, only_partials=False),
        plain,
        tuple(shadows.extras),
        shadows.dynamic_bytes,
        arrays(arena for use in uses for arena in use.arenas),
        arrays(arena for use in uses if use.changes_memory for arena in use.arenas),
        arrays(shadows.compared),
    )
