"""Finds the form of each integer of a program, and how often each loop may go round."""

import itertools
import math
from collections.abc import Callable
from operator import mul
from typing import NamedTuple

import numpy as np

from jaxcuda_ext._ptx import isa
from jaxcuda_ext._ptx.dataflow import bits_of
from jaxcuda_ext._ptx.ir import Address, Immediate, Instruction, Operand, Register, Symbol
from jaxcuda_ext._ptx.passes.derivatives.affine import Affine, Unknown, compute, constant
from jaxcuda_ext._ptx.passes.derivatives.code import WARP_SIZE
from jaxcuda_ext._ptx.passes.derivatives.control import Control
from jaxcuda_ext._ptx.passes.derivatives.graph import Scope
from jaxcuda_ext._ptx.passes.derivatives.program import Program, written_by

_MOST_ITERATIONS = 1 << 31
_MOST_FOLLOWED = 64  # iterations of a loop that halves or doubles its counter
_MOST_SPLITS = 4
_MOST_DEPTH = 40  # of the expression that ends a loop


class Trips(NamedTuple):
    """The most iterations that a loop makes each time it is entered."""

    most: int
    is_proven: bool  # It is not if that takes a counter to meet its end without wrapping round.
    is_exact: bool = False  # whether every thread makes that many, and leaves by the one exit


def _anything() -> Affine:
    return Affine.between(0, 1 << 64)


class Integers:
    def __init__(
        self, program: Program, grid: tuple[int, ...] | None, block: tuple[int, ...]
    ) -> None:
        self.program, self.threads = program, math.prod(block)
        # A block's index is taken as digits, with a new one wherever the kernel divides it.
        digits = [[size] for size in grid or (_MOST_ITERATIONS,) * 3]
        for _ in range(_MOST_SPLITS):
            unknowns = [[Unknown(0, size - 1) for size in sizes] for sizes in digits]
            self._analyse(unknowns, block)
            finer = [[size for each in axis for size in _split(each)] for axis in unknowns]
            if digits == (digits := finer) or not grid:
                break

    def _analyse(self, digits: list[list[Unknown]], block: tuple[int, ...]) -> None:
        self._forms: dict[str, Affine] = {}
        self._params: dict[Operand, Affine] = {}
        self.fixed: set[Unknown] = set()  # the parameters, such as the addresses of arrays
        self.trips: dict[Scope, Trips | None] = {}
        self.iterations: dict[Scope, Unknown] = {}  # the number of the one that is running
        thread = np.arange(self.threads)
        self._specials = {"%laneid": Affine(thread % WARP_SIZE)}
        self.blocks: list[Unknown] = []  # the digits of the block's index that are not always 0
        for axis, name in enumerate("xyz"):
            self._specials[f"%tid.{name}"] = Affine(thread // math.prod(block[:axis]) % block[axis])
            places = itertools.accumulate((d.high + 1 for d in digits[axis]), mul, initial=1)
            index = Affine(0, {d: n for d, n in zip(digits[axis], places, strict=False) if d.high})
            self._specials[f"%ctaid.{name}"] = index
            self.blocks += index.terms
        for node in self.program.whole.nodes:
            if node is node.scope.head and node.scope.parent:
                self._enter(node.scope)
            for step in node.steps:
                self._step(step)

    def of(self, operand: Operand | None, ptx_type: str = "b64") -> Affine:
        """A source, or the address in a pair of brackets."""
        return self._read(operand, ptx_type, self._forms.get)

    def is_index(self, form: Affine, scope: Scope) -> bool:
        """Whether only the thread, the block and the iterations around `scope` can change it."""
        counters = [*self.blocks, *(self.iterations[loop] for loop in scope.nest)]
        return all(unknown in counters or unknown in self.fixed for unknown in form.terms)

    def decided(self) -> dict[Instruction, bool]:
        """The guards that are the same for every thread, every time."""
        nodes = (node for node in self.program.whole.nodes if node.condition)
        numbers = ((node.branch, self.of(node.condition, "pred").number) for node in nodes)
        return {branch: bool(number) for branch, number in numbers if branch and number is not None}

    def _read(
        self, operand: Operand | None, ptx_type: str, held: Callable[[str], Affine | None]
    ) -> Affine:
        match operand:
            case Register(name, ".pred", is_negated):
                form = (held(name) or _anything()).read_as("pred")
                return Affine(1) - form if is_negated else form
            case Register(name, _, False, _, 0):
                return held(name) or _anything()
            case Immediate(value, "int"):
                return Affine(int(value != 0)) if ptx_type == "pred" else constant(value, "b64")
            case Symbol(name, 0) if name in self._specials:
                return self._specials[name]
            case Address(base, offset):
                return self._read(base, "b64", held) + Affine(offset)
        return _anything()

    def _result(self, step: Instruction, held: Callable[[str], Affine | None]) -> Affine | None:
        target, sources = isa.split_operands(step)
        if not isinstance(target, Register) or not step.modifiers or isa.uses_carry(step):
            return None
        ptx_type = step.modifiers[-1]
        if step.opcode == "ld" and "param" in step.modifiers and ptx_type in ("u64", "b64"):
            is_named = isinstance(sources[0], Address) and isinstance(sources[0].base, Symbol)
            if not is_named:
                return None
            self.fixed.update((form := self._params.setdefault(sources[0], _anything())).terms)
            return form
        if not bits_of(ptx_type) or isa.semantics(step).addresses or step.opcode == "call":
            return None
        given = [self._read(each, ptx_type, held) for each in sources]
        form = compute(step.opcode, step.modifiers, given)
        if step.opcode == "cvt" and step.modifiers[0][1:] != target.type[2:]:
            form = form.read_as(step.modifiers[0]) if bits_of(step.modifiers[0]) else _anything()
        is_whole = form.number is not None and target.type != ".pred" and step.opcode != "cvt"
        return constant(form.number or 0, target.type[1:]) if is_whole else form

    def _step(self, step: Instruction) -> None:
        for register in written_by(step):
            if register.name in self._forms or len(self.program.writers[register.name]) > 1:
                continue
            if junction := self.program.junctions.get(register.name):
                is_carried = self.program.loop_carrying(register)
                form = None if is_carried else _either([*map(self.of, junction.sources.values())])
            else:
                form = self._result(step, self._forms.get) if register is step.operands[0] else None
            ptx_type = register.type[1:] if bits_of(register.type[1:]) else "b64"
            whole = _anything().read_as(ptx_type.replace("b", "s"))
            self._forms[register.name] = form or whole

    def _enter(self, loop: Scope) -> None:
        assert loop.before is not None
        starts: dict[str, Affine] = {}
        strides: dict[str, int] = {}
        for step in loop.head.steps:
            for register in filter(self.program.loop_carrying, written_by(step)):
                start = self.program.junctions[register.name].sources.get(loop.before)
                starts[register.name] = self.of(start, register.type[1:])
                if (terms := self.program.stride(register)) is not None:
                    stride = sum((self.of(each) * sign for sign, each in terms), Affine(0)).number
                    if stride is not None:
                        strides[register.name] = constant(stride, register.type[1:]).table
        trips = self.trips[loop] = _Counter(self, loop, starts, strides).trips()
        most = trips.most if trips and trips.is_proven else 1 << 64
        iteration = self.iterations[loop] = Unknown(0, most - 1)
        for name, stride in strides.items():
            is_fixed = most == 1 or not stride
            self._forms[name] = starts[name] + Affine(0, {} if is_fixed else {iteration: stride})

    def in_iteration(self, loop: Scope, carried: dict[str, Affine]) -> Callable[[Operand], Affine]:
        """Reads operands in an iteration that starts with those values."""
        known, program = dict(carried), self.program

        def held(name: str, depth: int) -> Affine | None:
            register = Register(name, "")
            if not program.changes_in(loop, register):
                return self._forms.get(name)
            step = program.writer(register)
            if name not in known and step and depth and name not in program.junctions:
                known[name] = self._result(step, lambda n: held(n, depth - 1)) or _anything()
            return known.get(name)

        return lambda operand: self._read(operand, "b64", lambda name: held(name, _MOST_DEPTH))


def _split(digit: Unknown) -> list[int]:
    """The sizes of the digits that should take its place, least significant first."""
    size = digit.high + 1
    low = min((each for each in digit.divisors if 1 < each < size and not size % each), default=0)
    return [low, size // low] if low else [size]


def _either(forms: list[Affine]) -> Affine:
    """Keeps what they have in common, such as an array's address."""
    common = {u: n for u, n in forms[0].terms.items() if all(f.terms.get(u) == n for f in forms)}
    ends = [end for each in forms for end in (each - Affine(0, common)).bounds]
    return Affine.between(min(ends), max(ends)) + Affine(0, common)


class _Counter:
    """Looks for an iteration in which every thread that gets so far leaves the loop."""

    def __init__(
        self, integers: Integers, loop: Scope, starts: dict[str, Affine], strides: dict[str, int]
    ) -> None:
        self._integers, self._loop = integers, loop
        self._starts, self._strides = starts, strides
        assert loop.latch is not None
        control = Control(loop)
        self._tests = [
            (node.condition, int(node.successors[0] is loop.after))
            for node in loop.exits
            if node.condition and control.is_passed([node])
        ]

    def trips(self) -> Trips | None:
        found = [self._by_search() or self._by_following(), *self._by_distance()]
        best = min(filter(None, found), key=lambda t: (not t.is_proven, t.most), default=None)
        if not (best and best.is_proven and len(self._loop.exits) == 1):
            return best
        ((condition, exit_on),) = self._tests
        earlier = self._at(Affine.between(0, max(best.most - 2, 0)))
        return best._replace(is_exact=best.most == 1 or earlier(condition).number == 1 - exit_on)

    def _at(self, iteration: Affine) -> Callable[[Operand], Affine]:
        carried = {
            name: self._starts[name] + iteration * stride for name, stride in self._strides.items()
        }
        return self._integers.in_iteration(self._loop, carried)

    def _leaves(self, read: Callable[[Operand], Affine]) -> bool:
        return any(read(condition).number == exit_on for condition, exit_on in self._tests)

    def _by_search(self) -> Trips | None:
        low, high = -1, 0
        while not self._leaves(self._at(Affine(high))):
            low, high = high, 2 * high + 1
            if high >= _MOST_ITERATIONS:
                return None
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (low, middle) if self._leaves(self._at(Affine(middle))) else (middle, high)
        return Trips(high + 1, True)

    def _by_following(self) -> Trips | None:
        carried, junctions, latch = self._starts, self._integers.program.junctions, self._loop.latch
        assert latch is not None
        sources = {name: junctions[name].sources.get(latch) for name in carried}
        for iteration in range(_MOST_FOLLOWED):
            read = self._integers.in_iteration(self._loop, carried)
            if self._leaves(read):
                return Trips(iteration + 1, True)
            forms = {name: read(source) for name, source in sources.items() if source}
            carried = {n: f for n, f in forms.items() if f.bounds.high - f.bounds.low < 1 << 32}
        return None

    def _by_distance(self) -> list[Trips]:
        """For loops that end when two numbers are equal."""
        found = []
        for condition, exit_on in self._tests:
            program, is_true = self._integers.program, exit_on != condition.negated
            test = program.writer(condition)
            while test and test.mnemonic == "not.pred":
                test, is_true = program.writer(test.operands[1]), not is_true
            ends_on = "eq" if is_true else "ne"
            if not test or test.mnemonic[:-4] != f"setp.{ends_on}" or isa.is_float(test):
                continue
            a, b = test.operands[1:]
            later = Unknown(0, _MOST_ITERATIONS)
            reads = self._at(Affine(0)), self._at(Affine(0, {later: 1}))
            first, gap = (read(a) - read(b) for read in reads)
            stride = gap.terms.get(later, 0)
            if not stride or (gap - first - Affine(0, {later: stride})).number != 0:
                continue
            distance = first * (-1 if stride > 0 else 1)
            most = -(distance * -1).least() // abs(stride) + 1
            hits = not any(np.any(n % stride) for n in (distance.table, *distance.terms.values()))
            if 0 < most < _MOST_ITERATIONS:
                found.append(Trips(most, hits and distance.bounds.low >= 0))
        return found
