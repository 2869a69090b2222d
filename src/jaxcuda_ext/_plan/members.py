"""Finds the member of a struct, or the element of an array, that each given value is for."""

from collections.abc import Sequence
from typing import NamedTuple

from jaxcuda_ext._plan.arguments import Argument, Listed, Members
from jaxcuda_ext._plan.binding import declaration, did_you_mean
from jaxcuda_ext._plan.scalars import Mismatch
from jaxcuda_ext._signature import Kind, Member, NoValueError, ParamSpec, named_members

_SHOWN_MEMBERS = 24


class Placed(NamedTuple):
    label: str  # for messages: "member 2 (float* out)"
    offset: int
    spec: ParamSpec
    value: Argument


def place_members(
    param: ParamSpec, value: Argument, *, may_be_short: bool
) -> tuple[bytes, list[Placed]]:
    """The bytes to start from, and the members to pack over them, in the order of their outputs.

    `may_be_short` lets a list for an array of numbers leave the last ones zero.
    """
    fields, zeros = param.fields, bytes(param.size)
    if fields is None:
        raise Mismatch(
            "a struct whose layout is known",
            "The layout is not known in PTX or a cubin, nor where there is a union or a bit-field. "
            "Load the source, or have the kernel take the members as separate parameters.",
        )
    if isinstance(value, Members) and not param.is_array and _goes_by_name(param, value):
        return _by_name(param, value)
    order: Sequence[int] | None = None
    if isinstance(value, Members) and value.form == "tuple" and len(value.members) == len(fields):
        order = _tuple_order([member.name for _, member in fields], value)
    elif isinstance(value, Listed):
        if len(fields) == 1 and fields[0][1].is_array and not param.is_array:  # as std::array is
            return zeros, [_placed(0, *fields[0], value)]
        kinds = (Kind.POINTER, Kind.SCALAR, Kind.INTEGER) if may_be_short else (Kind.POINTER,)
        is_enough = param.is_array and _innermost(param).kind in kinds
        if len(value.members) == len(fields) or (is_enough and len(value.members) < len(fields)):
            order = range(len(value.members))
    if order is None or not isinstance(value, Members | Listed):
        raise _wrong_count(param, value)
    pairs = zip(order, value.members, strict=True)
    return zeros, [_placed(position, *fields[position], given) for position, given in pairs]


def _placed(position: int, offset: int, spec: ParamSpec, value: Argument) -> Placed:
    return Placed(f"member {position} ({declaration(spec)})", offset, spec, value)


def _innermost(param: ParamSpec) -> ParamSpec:
    return _innermost(param.fields[0][1]) if param.is_array and param.fields else param


def _wrong_count(param: ParamSpec, value: Argument) -> Mismatch:
    fields = param.fields or ()
    count = f"The list has {len(value.members)}." if isinstance(value, Listed) else ""
    if param.is_array:
        return Mismatch(f"a tuple of {len(fields)}, or a list or NumPy array of that length", count)
    shown = _listing([declaration(member) for _, member in fields])
    return Mismatch(f"a tuple of {len(fields)}: ({shown}), or those members by name", count)


def _listing(items: Sequence[str]) -> str:
    return ", ".join(items[:_SHOWN_MEMBERS]) + ", ..." * (len(items) > _SHOWN_MEMBERS)


def _folded(name: str | None) -> str:
    return str(name).lower().strip("_")


def _goes_by_name(param: ParamSpec, value: Members) -> bool:
    """A namedtuple is a tuple wherever it can be one: with an item for each member and base."""
    if value.form != "tuple":
        return True
    if not value.names:
        return False
    known = {_folded(name) for member in named_members(param) for name in member.names}
    is_known = [_folded(name) in known for name in value.names]
    fields = param.fields or ()
    if len(fields) != len(value.members):
        return any(is_known)
    return any(
        has_name
        and spec.name is None
        and not (isinstance(given, Members) and given.form == "tuple")
        for has_name, (_, spec), given in zip(is_known, fields, value.members, strict=True)
    )


def _tuple_order(fields: Sequence[str | None], value: Members) -> Sequence[int]:
    """The field that each of a tuple's members is for. A namedtuple's go by name."""
    wanted, given = (list(map(_folded, names)) for names in (fields, value.names))
    if len(set(wanted)) < len(wanted):  # The struct itself tells `n` from `N`.
        wanted, given = list(map(str, fields)), list(value.names)
    if sorted(given) == sorted(wanted) and len(set(given)) == len(given):
        return [wanted.index(name) for name in given]
    for name, field in zip(given, wanted, strict=False):
        if name != field and name in wanted:
            raise Mismatch(
                f"the members ({', '.join(map(str, fields))}), but {name} is in {field}'s place",
                "Give the namedtuple all of the struct's names, or put them in its order.",
            )
    return range(len(fields))


def _by_name(param: ParamSpec, value: Members) -> tuple[bytes, list[Placed]]:
    members = named_members(param)
    positions = {name: index for index, member in enumerate(members) for name in member.names}
    given: dict[int, Argument] = {}
    for name, each in zip(value.names, value.members, strict=True):
        if name not in positions and value.form == "tuple":
            alike = [known for known in positions if _folded(known) == _folded(name)]
            name = alike[0] if len(alike) == 1 else name
        if name not in positions:
            raise _unknown(param, members, name)
        if positions[name] in given:
            raise Mismatch(f"one value for each member, but {name!r} has two")
        given[positions[name]] = each
    missing = [_name(m) for index, m in enumerate(members) if index not in given and m.spec.size]
    if missing and value.form != "partial":
        raise Mismatch(
            f"a value for {_listing(missing)} too",
            "To leave members at their defaults, pass jx.Struct(**members).",
        )
    order = given if value.form == "tuple" else sorted(given)
    placed = [_placed(i, members[i].offset, members[i].spec, given[i]) for i in order]
    return _initial(param, missing) if missing else bytes(param.size), placed


def _name(member: Member) -> str:
    return member.names[0] if member.names else "an anonymous union"


def _unknown(param: ParamSpec, members: Sequence[Member], name: str) -> Mismatch:
    names = [member.names[0] for member in members if member.names]
    if len(shared := [each for each in names if each.endswith(f"::{name}")]) > 1:
        return Mismatch(f"{' or '.join(map(repr, shared))}, since several bases have a {name!r}")
    return Mismatch(
        f"the members ({_listing(names)}), but {param.type} has none named {name!r}",
        did_you_mean(name, names).lstrip(),
    )


def _initial(param: ParamSpec, missing: Sequence[str]) -> bytes:
    why = "it was not compiled from source"
    try:
        if param.initial:
            return param.initial()
    except NoValueError as reason:
        why = str(reason)
    raise Mismatch(
        f"a value for {_listing(missing)} too", f"{param.type}{{}} cannot be used, since {why}."
    )
