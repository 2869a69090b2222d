"""The code that tests an access: a quick test that it is surely good, and an exact one."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from jaxcuda_ext._ptx.ir import Address, Group, Instruction, Register, Symbol, type_bytes
from jaxcuda_ext._ptx.passes.checking.accesses import MemoryAccess
from jaxcuda_ext._ptx.passes.checking.extents import Extents
from jaxcuda_ext._ptx.passes.checking.runtime import ADDRESSES, CHECK, pack
from jaxcuda_ext._ptx.passes.editing import Editor, op

Root = Register | Symbol


class CheckedSite(NamedTuple):
    """An access that is checked."""

    access: MemoryAccess
    extents: tuple[int, ...]  # those that it may fall in
    number: int


class AlignedStretch(NamedTuple):
    """Accesses that are aligned alike, at fixed distances from one address."""

    root: Root
    space: str | None
    extents: tuple[int, ...]
    alignment: int
    phase: int  # their distances, modulo the alignment


Spans = dict[AlignedStretch, range]  # the bytes that each covers, from its root


def opposite(predicate: Register) -> Register:
    return replace(predicate, negated=not predicate.negated)


class Guards:
    def __init__(self, editor: Editor, extents: Extents) -> None:
        self._new, self._extents = editor.register, extents

    def quick(
        self, spans: Spans, conditions: Sequence[Register], is_good: Register
    ) -> Iterator[Instruction]:
        """Sets `is_good` if the conditions hold, and each span is aligned and inside an extent."""
        yield op("mov.pred", is_good, 1)
        yield from (op("and.pred", is_good, is_good, each) for each in conditions)
        low_bits: dict[int, Register] = {}  # of all the addresses that need each alignment
        for stretch, span in spans.items():
            bits, low = _bits(stretch.space), self._new("low", ".b32")
            first = self._new("first", f".b{bits}")
            yield from self._address(first, Address(stretch.root, span.start), stretch.space)
            yield from self._keep_if_inside(is_good, first, len(span), stretch)
            yield op(f"cvt.u32.u{bits}", low, first)
            if earlier := low_bits.get(stretch.alignment):
                yield op("or.b32", low, low, earlier)
            low_bits[stretch.alignment] = low
        for alignment, low in low_bits.items():
            yield op("and.b32", low, low, alignment - 1)
            yield op("setp.eq.and.b32", is_good, low, 0, is_good)

    def _keep_if_inside(
        self, is_good: Register, first: Register, size: int, stretch: AlignedStretch
    ) -> Iterator[Instruction]:
        bits, found = _bits(stretch.space), None
        bound, begin = self._new("bound", f".b{bits}"), self._new("begin", f".b{bits}")
        for index in stretch.extents:
            inside = self._new("inside", ".pred")
            yield from self._bounds(index, stretch.space, begin, bound)
            yield op(f"sub.s{bits}", bound, bound, size)
            yield op(f"setp.ge.and.s{bits}", inside, first, begin, is_good)
            yield op(f"setp.le.and.s{bits}", inside, first, bound, inside)
            if found:
                yield op("or.pred", inside, inside, found)
            found = inside
        assert found is not None
        yield op("mov.pred", is_good, found)

    def exact(self, sites: Sequence[CheckedSite], is_good: Register) -> Iterator[Instruction]:
        """Sets `is_good`, and records the fault if there is one."""
        yield op("mov.pred", is_good, 1)
        for access, extents, number in sites:
            address, width = self._new("address", ".b64"), self._new("width", ".b32")
            yield from self._generic_address(address, access)
            yield from self._width(width, access)
            if access.space is None:  # Local memory is not checked.
                yield op("isspacep.local", is_local := self._new("local", ".pred"), address)
                yield op("mov.u32", width, 0, guard=is_local)
            rest = pack(self._extents.place_of(extents), number, access)
            answer = self._new("answer", ".b32")
            yield op("call", Group((answer,)), Symbol(CHECK), Group((address, width, *rest)))
            yield op("setp.ne.and.b32", is_good, answer, 0, is_good)

    def _address(
        self, into: Register, address: Address, space: str | None
    ) -> Iterator[Instruction]:
        bits, base = _bits(space), address.base
        variable = self._extents.named(base)
        if variable and space is None:  # A generic access may name a variable of any space.
            yield op(f"cvta{variable.space}.u64", into, Symbol(variable.name))
        elif isinstance(base, Register):
            yield op(f"cvt.u{bits}.u{8 * type_bytes(base.type)}", into, base)
        else:
            yield op(f"mov.u{bits}", into, base or 0)
        yield op(f"add.s{bits}", into, into, address.offset)

    def _generic_address(self, into: Register, access: MemoryAccess) -> Iterator[Instruction]:
        bits = _bits(access.space)
        own = self._new("own", f".b{bits}")
        yield from self._address(own, access.address, access.space)
        yield op(f"cvt.u64.u{bits}", into, own)
        if bits == 32:
            yield op(f"cvta.{access.space}.u64", into, into)

    def _width(self, into: Register, access: MemoryAccess) -> Iterator[Instruction]:
        count = access.units
        if isinstance(count, Register) and count.type == ".pred":
            yield op("selp.u32", into, 0, access.scale, count)
        else:
            yield op("mad.lo.u32", into, count or 0, access.scale, access.width)
        if access.lanes:  # A lane whose address is ignored covers no bytes.
            lane, is_ignored = self._new("lane", ".b32"), self._new("ignored", ".pred")
            yield op("mov.u32", lane, Symbol("%laneid"))
            yield op("setp.ge.u32", is_ignored, lane, access.lanes)
            yield op("mov.u32", into, 0, guard=is_ignored)

    def _bounds(
        self, index: int, space: str | None, begin: Register, end: Register
    ) -> Iterator[Instruction]:
        """An extent's first address and one past its last, as an access in `space` has them."""
        variable, bits = self._extents.variable(index), _bits(space)
        if variable is None:
            yield op("ld.const.u64", begin, Address(Symbol(ADDRESSES), 8 + 16 * index))
            yield op("ld.const.u64", end, Address(Symbol(ADDRESSES), 16 + 16 * index))
            return
        way = "mov" if variable.space == f".{space}" else f"cvta{variable.space}"
        yield op(f"{way}.u{bits}", begin, Symbol(variable.name))
        size = self._new("size", ".b32")
        yield op("mov.u32", size, variable.size or Symbol("%dynamic_smem_size"))
        yield op("mad.wide.u32" if bits == 64 else "mad.lo.u32", end, size, 1, begin)


def _bits(space: str | None) -> int:
    """The GPU ignores the upper half of a shared or a constant address."""
    return 32 if space in ("shared", "const") else 64
