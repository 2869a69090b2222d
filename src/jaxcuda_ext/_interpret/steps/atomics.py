"""atom and red. Threads that meet at an address take their turns in the order of their numbers."""

from collections.abc import Callable
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from jaxcuda_ext._interpret.arithmetic import lookup
from jaxcuda_ext._interpret.faults import Fault, Unsupported
from jaxcuda_ext._interpret.memory import Part
from jaxcuda_ext._interpret.operands import Operands
from jaxcuda_ext._interpret.state import Lanes, Launch, Step
from jaxcuda_ext._interpret.steps.qualifiers import read_qualifiers, without_policy
from jaxcuda_ext._interpret.values import FLOATS, REDUCTIONS, Array, DType, dtype_of
from jaxcuda_ext._ptx import Instruction, Sink

# Each is written once for arrays and for Python values; `pick` is np.where or its scalar twin.
_CHOICES: dict[str, Callable[..., Any]] = {
    "exch": lambda pick, old, new: new,
    "cas": lambda pick, old, expected, new: pick(old == expected, new, old),
    "inc": lambda pick, old, limit: pick(old >= limit, 0, old + 1),
    "dec": lambda pick, old, limit: pick((old == 0) | (old > limit), limit, old - 1),
}
_COUNTING = frozenset({"add", "inc", "dec"})


class _Update(NamedTuple):
    # (old values, operands...) -> new values, at distinct addresses.
    once: Callable[..., Array]
    # (one old value, operands...) -> every value that one address takes, or None if it can't tell.
    chain: Callable[..., Array | None] | None


def _by_ufunc(ufunc: np.ufunc, dtype: DType) -> _Update:
    def once(old: Array, value: Array) -> Array:
        new: Array = ufunc(old.view(dtype), value.view(dtype)).view(old.dtype)
        return new

    def chain(old: Array, values: Array) -> Array:
        return ufunc.accumulate(np.concatenate((old, values)).view(dtype), dtype=dtype).view(
            old.dtype
        )

    return _Update(once, chain)


def _by_choice(choose: Callable[..., Any]) -> _Update:
    def pick(condition: bool, chosen: Any, other: Any) -> Any:
        return chosen if condition else other

    def chain(old: Array, *values: Array) -> Array:
        rows = zip(*(value.tolist() for value in values), strict=True)
        history = accumulate(rows, lambda held, row: choose(pick, held, *row), initial=old.item())
        return np.array(list(history), old.dtype)

    return _Update(lambda *values: choose(np.where, *values), chain)


def _flush(bits: Array) -> Array:
    return np.where(bits & 0x7F800000, bits, bits & 0x80000000)


def _flushing(add: _Update) -> _Update:
    """Single-precision atomic addition flushes subnormals in global memory, but not in shared."""

    def chain(old: Array, values: Array) -> Array | None:
        history = add.chain(old, _flush(values)) if add.chain else None
        return history if history is not None and (_flush(history) == history).all() else None

    return _Update(lambda old, value: _flush(add.once(_flush(old), _flush(value))), chain)


def _with_one_nan(add: _Update, dtype: DType) -> _Update:
    """A sum narrower than 64 bits that is NaN has every bit set but the sign."""
    nan = (1 << 8 * dtype.itemsize - 1) - 1

    def settled(bits: Array) -> Array:
        return np.where(np.isnan(bits.view(dtype)), bits.dtype.type(nan), bits)

    def chain(old: Array, values: Array) -> Array | None:
        history = add.chain(old, values) if add.chain else None
        return None if history is None else np.concatenate((old, settled(history[1:])))

    return _Update(lambda old, value: settled(add.once(old, value)), chain)


def _update_for(name: str, element: str) -> _Update:
    if element not in FLOATS:
        if name in _CHOICES and (element != "b128" or name in ("cas", "exch")):
            return _by_choice(_CHOICES[name])
        if element != "b128":
            kind = "i" if element[0] == "s" else "u"
            return _by_ufunc(REDUCTIONS[name], np.dtype(f"{kind}{dtype_of(element).itemsize}"))
    elif name == "add":
        add = _by_ufunc(np.add, FLOATS[element])
        return add if element == "f64" else _with_one_nan(add, FLOATS[element])
    elif name in ("min", "max") and (operation := lookup(name, (element,), 2)):
        return _Update(lambda old, value: operation.function(old, value)[0], None)
    raise Unsupported(f".{name} does not apply to .{element}")


def _apply(
    update: _Update, data: Array, index: Array, values: list[Array], launch: Launch
) -> Array:
    """Updates `data[index]`, in which an index may repeat, and returns what each thread saw."""
    order = np.argsort(index, kind="stable")
    ordered = index[order]
    starts = np.flatnonzero(np.concatenate(([True], ordered[1:] != ordered[:-1])))
    ends = np.append(starts[1:], len(index))
    seen = np.empty(len(index), data.dtype)
    before = data[ordered[starts]]
    touched = ordered[starts]
    chain = update.chain
    # Each round serves one thread at every address, until a few long queues are all that is left.
    while len(starts):
        launch.poll_if_due()
        if chain and len(starts) < (ends - starts).max():
            longest = np.argmax(ends - starts)
            queue, at = order[starts[longest] : ends[longest]], ordered[starts[longest]]
            history = chain(data[at : at + 1], *(value[queue] for value in values))
            if history is None:
                chain = None
                continue
            seen[queue], data[at] = history[:-1], history[-1]
            starts[longest] = ends[longest]
        else:
            turn, at = order[starts], ordered[starts]
            seen[turn] = old = data[at]
            data[at] = update.once(old, *(value[turn] for value in values))
            starts += 1
        waiting = starts < ends
        starts, ends = starts[waiting], ends[waiting]
    launch.writes += bool((data[touched] != before).any())
    return seen


def reducer(
    name: str, element: str, *, flushes: bool = False
) -> Callable[[Launch, Part, Array], None]:
    """Combines a row of bytes for each thread into memory, as `red` does."""
    update, dtype = _update_for(name, element), dtype_of(element)
    update = _flushing(update) if flushes else update

    def reduce(launch: Launch, part: Part, rows: Array) -> None:
        values = rows.view(dtype)
        index = part.position[:, None] // dtype.itemsize + np.arange(values.shape[1])
        _apply(update, part.allocation.view(dtype), index.ravel(), [values.ravel()], launch)

    return reduce


def atomic(instruction: Instruction, operands: Operands) -> Step:
    qualifiers = read_qualifiers(instruction, {*REDUCTIONS, *_CHOICES, "noftz"})
    names = [name for name in qualifiers.others if name != "noftz"]
    if len(names) != 1:
        raise Unsupported("it needs exactly one operation")
    name, returns = names[0], instruction.opcode == "atom"
    given = without_policy(instruction, 2 + returns + (name == "cas"))
    target, address, *sources = given if returns else (Sink(), *given)
    access = qualifiers.access(writes=True)
    locate = operands.locator(address, access)
    readers = [
        [operands.reader(item, qualifiers.type) for item in qualifiers.items(source)]
        for source in sources
    ]
    targets = () if isinstance(target, Sink) else qualifiers.items(target)
    writers = [operands.writer(item, qualifiers.type) for item in targets]
    # A vector or a pair is atomic only element by element.
    element = qualifiers.type.removesuffix("x2")
    dtype, whole = dtype_of(element), dtype_of(qualifiers.type)
    columns = np.arange(access.width // dtype.itemsize)
    in_shared = _update_for(name, element)
    flushes = (name, element) == ("add", "f32") and "noftz" not in qualifiers.others
    in_global = _flushing(in_shared) if flushes else in_shared
    observes = operands.is_used(target) or name in ("cas", "exch")

    def step(lanes: Lanes) -> None:
        batch = lanes.batch
        values = [np.stack([read(lanes) for read in row], axis=1).view(dtype) for row in readers]
        seen = np.empty((lanes.n, len(columns)), dtype)
        for part in locate(lanes):
            allocation = part.allocation
            if allocation.space == "local":
                raise Fault(part.threads[0], f"atomic operation on {allocation.label}")
            shared = allocation.space == "shared"
            if shared:
                batch.races.visit(part, instruction.line)
            if shared and name not in ("cas", "exch"):
                batch.races.update(part, access.width, instruction.line, counts=name in _COUNTING)
            seen[part.which] = _apply(
                in_shared if shared else in_global,
                allocation.view(dtype),
                (part.position[:, None] // dtype.itemsize + columns).ravel(),
                [value[part.which].ravel() for value in values],
                batch.launch,
            ).reshape(-1, len(columns))
        batch.races.release(lanes.threads)
        if observes:
            batch.launch.peeks += 1
            batch.races.acquire(lanes.threads)
        for column, write in enumerate(writers):
            write(lanes, seen.view(whole)[:, column])

    return step
