"""Copies the functions that a kernel calls into the kernel, so that a pass sees one body."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace

from jaxcuda_ext._ptx import isa
from jaxcuda_ext._ptx.ir import (
    Address,
    Block,
    Body,
    Element,
    Function,
    Instruction,
    Location,
    Names,
    Operand,
    PtxModule,
    Register,
    Symbol,
    Variable,
    Verbatim,
    named_in,
    renamed,
)
from jaxcuda_ext._ptx.passes.call_variables import in_local_space, without_call_variables
from jaxcuda_ext._ptx.passes.editing import NotRewritableError, op
from jaxcuda_ext._ptx.references import named_by, reachable_functions

MAX_INSTRUCTIONS = 200_000  # that inlining may add

# A body as one stream, in which a block without instructions marks where a block starts.
_Piece = Block | Instruction


def inline_calls(module: PtxModule, kernel: str, keep: Callable[[str], bool]) -> PtxModule:
    """Inlines every direct call of a defined function, at any depth, unless `keep(its name)`.

    Kept calls that pass only scalars then pass registers. Indirect and recursive calls, and those
    of undefined functions, stay as they are. No other call's `.param` variables are left.
    """
    module = _with_statics_hoisted(module, kernel)
    inliner = _Inliner(module, module.functions[kernel], keep)
    function = without_call_variables(module, inliner.run(), inliner.kept)
    return _declared_in_time(module.with_functions(function), kernel)


class _Inliner:
    def __init__(self, module: PtxModule, kernel: Function, keep: Callable[[str], bool]) -> None:
        self._module, self._kernel, self._keep = module, kernel, keep
        self._names = _names_beside(module, [kernel])
        self._variables = dict(kernel.body.variables)
        self._targets = dict(kernel.body.targets)
        self._prototypes = dict(kernel.body.prototypes)
        self._passings = _passings(kernel.body.instructions)
        self._added = 0
        self.kept: list[Instruction] = []

    def run(self) -> Function:
        pieces: list[_Piece] = []
        active = {self._kernel.name: _pieces(self._kernel.body)}  # the call stack
        while active:
            piece = next(next(reversed(active.values())), None)
            if piece is None:
                active.popitem()
            elif isinstance(piece, Block):
                pieces.append(piece)
            elif (callee := self._inlined_by(piece)) and callee.name not in active:
                active[callee.name] = self._expansion(piece, callee)
            else:
                pieces.append(piece)
        body = Body(tuple(_blocks(pieces)), self._variables, self._targets, self._prototypes)
        return self._kernel.with_body(body)

    def _inlined_by(self, instruction: Instruction) -> Function | None:
        name = isa.call_parts(instruction)[1] if instruction.opcode == "call" else None
        if not isinstance(name, Symbol):
            return None
        if self._keep(name.name):
            self.kept.append(instruction)
            return None
        callee = self._module.function(name.name)
        return callee if callee and callee.is_defined and not callee.is_entry else None

    def _expansion(self, call: Instruction, callee: Function) -> Iterator[_Piece]:
        self._check(call, callee)
        body = callee.body
        own = [*callee.locals, *body.labels, *body.targets, *body.prototypes]
        own += [name for name, named in body.named.items() if isinstance(named, Register)]
        names = {name: self._names.claim(name) for name in dict.fromkeys(own)}
        before, after = self._pass_values(call, callee, names)
        if any(each.opcode == "alloca" for each in body.instructions):  # freed on return
            stack = Register(self._names.claim("%jx_stack"), ".b64")
            before.append(op("stacksave.u64", stack))
            after.append(op("stackrestore.u64", stack))
        self._declare(body, names)

        def at_call(instruction: Instruction) -> Instruction:
            return replace(instruction, line=call.line, location=call.location)

        skipped, returned = (Symbol(self._names.claim(f"jx_{n}")) for n in ("skipped", "returned"))
        if call.guard:
            unless = replace(call.guard, negated=not call.guard.negated)
            yield at_call(op("bra", skipped, guard=unless))
        yield from map(at_call, before)
        pieces = [_copied(piece, names, call) for piece in _pieces(body)]
        self._passings.update(_passings(each for each in pieces if isinstance(each, Instruction)))
        if isinstance(pieces[-1], Instruction) and pieces[-1].opcode == "ret":
            pieces.pop()
        returns_early = False
        for piece in pieces:
            if isinstance(piece, Instruction) and piece.opcode == "ret":
                returns_early = True
                yield replace(piece, opcode="bra", modifiers=(), operands=(returned,))
            else:
                yield piece
        if returns_early:
            yield Block(returned.name, ())
        yield from map(at_call, after)
        if call.guard:
            yield Block(skipped.name, ())

    def _check(self, call: Instruction, callee: Function) -> None:
        results, _, arguments = isa.call_parts(call)
        if (len(results), len(arguments)) != (len(callee.returns), len(callee.params)):
            raise NotRewritableError(f"{call.place} does not match the parameters of {callee.name}")
        for instruction in callee.body.instructions:
            self._added += 1
            if not instruction.opcode:
                raise NotRewritableError(f"PTX line {instruction.line} could not be read")
        if self._added > MAX_INSTRUCTIONS:
            raise NotRewritableError(
                f"inlining its calls would add more than {MAX_INSTRUCTIONS:,} instructions"
            )
        for name in named_by(self._module, callee.name):
            if name in self._kernel.locals:
                raise NotRewritableError(f"it hides the name {name}, which {callee.name} uses")

    def _declare(self, body: Body, names: Mapping[str, str]) -> None:
        for name, variable in body.variables.items():
            self._variables[names[name]] = _renamed_variable(variable, names)
        for name, targets in body.targets.items():
            listed = tuple(names.get(each, each) for each in targets.names)
            self._targets[names[name]] = targets._replace(names=listed)
        self._prototypes |= {names[name]: text for name, text in body.prototypes.items()}

    def _pass_values(
        self, call: Instruction, callee: Function, names: dict[str, str]
    ) -> tuple[list[Instruction], list[Instruction]]:
        """The copies before and after the body. Updates `names` for formals that need none."""
        results, _, arguments = isa.call_parts(call)
        before: list[Instruction] = []
        after: list[Instruction] = []
        for formal, actual in zip(callee.params + callee.returns, arguments + results, strict=True):
            is_result = formal in callee.returns
            variable = self._call_variable(actual)
            if variable and formal.space == ".param":
                is_private = self._passings[variable.name] == 1 and variable.name in self._variables
                if (
                    is_result
                    or is_private
                    or (actual not in results and _only_loads(callee, formal))
                ):
                    names[formal.name] = variable.name
                    if variable.name in self._variables and variable.align < formal.align:
                        self._variables[variable.name] = replace(variable, align=formal.align)
                    continue
            inner = replace(formal, name=names[formal.name])
            if inner.space == ".param":
                self._variables[inner.name] = inner
            place = inner if inner.space == ".param" else Register(inner.name, inner.type)
            if is_result:
                after += self._copy(variable or actual, place, formal)
            else:
                before += self._copy(place, variable or actual, formal)
        return before, after

    def _call_variable(self, operand: Operand) -> Variable | None:
        if not isinstance(operand, Symbol):
            return None
        found = self._variables.get(operand.name) or self._kernel.locals.get(operand.name)
        return found if found and found.space == ".param" else None

    def _copy(
        self, target: Variable | Operand, source: Variable | Operand, formal: Variable
    ) -> Iterator[Instruction]:
        size = formal.size or 0
        kind = f".b{8 * size}" if formal.shape else formal.type
        kind = {".f16": ".b16", ".f16x2": ".b32"}.get(kind, kind)  # `mov` has neither
        if isinstance(source, Variable) and isinstance(target, Variable):
            step = min(source.align, 4 if size % 4 == 0 else 1)
            word = Register(self._names.claim("%jx_word"), f".b{max(8 * step, 16)}")
            for offset in range(0, size, step):
                yield op(f"ld.param.b{8 * step}", word, Address(Symbol(source.name), offset))
                yield op(f"st.param.b{8 * step}", Address(Symbol(target.name), offset), word)
        elif isinstance(source, Variable):
            assert not isinstance(target, Variable)
            yield op(f"ld.param{kind}", target, Address(Symbol(source.name)))
        elif isinstance(target, Variable):
            yield op(f"st.param{kind}", Address(Symbol(target.name)), source)
        elif isinstance(target, Register):  # and not `_`
            yield op(f"mov{kind}", target, source)


def _names_beside(module: PtxModule, functions: Iterable[Function]) -> Names:
    used = {*module.functions, *module.variables, *module.aliases}
    for function in functions:
        body = function.body
        used.update(function.locals, body.named, body.labels, body.targets, body.prototypes)
    return Names(lambda name: name in used or isa.is_special_register(name))


def _passings(instructions: Iterable[Instruction]) -> Counter[str]:
    """How often each name is passed to a call or receives a result."""
    calls = (each for each in instructions if each.opcode == "call")
    return Counter(named.name for call in calls for named in named_in(call.operands))


def _only_loads(function: Function, formal: Variable) -> bool:
    return all(
        each.opcode == "ld"
        for each in function.body.instructions
        if any(named.name == formal.name for named in named_in(each.operands))
    )


def _pieces(body: Body) -> Iterator[_Piece]:
    for block in body.blocks:
        yield replace(block, instructions=())
        yield from block.instructions


def _blocks(pieces: list[_Piece]) -> Iterator[Block]:
    head = Block(None, ())
    held: list[Instruction] = []
    for piece in pieces:
        if isinstance(piece, Instruction):
            held.append(piece)
            if isa.semantics(piece).flow in (isa.Flow.NEXT, isa.Flow.CALL):
                continue
        elif not (piece.label or piece.pragmas):
            continue
        if held or head.label or head.pragmas:
            yield replace(head, instructions=tuple(held))
        head, held = piece if isinstance(piece, Block) else Block(None, ()), []
    ends_in_jump = not (held or head.label or head.pragmas)
    if not ends_in_jump or not any(isinstance(piece, Instruction) for piece in pieces):
        yield replace(head, instructions=tuple(held))


def _copied(piece: _Piece, names: Mapping[str, str], call: Instruction) -> _Piece:
    if isinstance(piece, Block):
        return replace(piece, label=piece.label and names[piece.label])
    copy = replace(_renamed_instruction(piece, names), location=_shown(piece, call))
    addresses = (each for each in copy.operands if isinstance(each, Address))
    # The address of a device function's parameter is a local one.
    is_indirect = any(isinstance(address.base, Register) for address in addresses)
    return in_local_space(copy) if is_indirect and isa.state_space(copy) == "param" else copy


def _shown(instruction: Instruction, call: Instruction) -> Location | None:
    """Users want to see their own line, not one inside a library's header."""
    own, outer = instruction.source, call.source
    return call.location if outer and (not own or own.file != outer.file) else instruction.location


def _renamed_operand(operand: Operand, names: Mapping[str, str]) -> Operand:
    def rename(item: Register | Symbol) -> Register | Symbol:
        root, dot, component = item.name.partition(".")
        return replace(item, name=names[root] + dot + component) if root in names else item

    if isinstance(operand, Element):
        array = operand.array
        operand = Element(replace(array, name=names.get(array.name, array.name)), operand.index)
    return renamed(operand, rename)


def _renamed_instruction(instruction: Instruction, names: Mapping[str, str]) -> Instruction:
    guard = instruction.guard
    return replace(
        instruction,
        operands=tuple(_renamed_operand(each, names) for each in instruction.operands),
        guard=guard and replace(guard, name=names.get(guard.name, guard.name)),
    )


def _renamed_variable(variable: Variable, names: Mapping[str, str]) -> Variable:
    initialiser = variable.initialiser and _renamed_operand(variable.initialiser, names)
    assert isinstance(initialiser, Verbatim | None)
    return replace(variable, name=names[variable.name], initialiser=initialiser)


def _with_statics_hoisted(module: PtxModule, kernel: str) -> PtxModule:
    """Moves to the module the variables that all calls of a device function share."""
    functions = reachable_functions(module, kernel)
    for function in (each for each in functions if not each.is_entry):
        body = function.body
        statics = [v for v in body.variables.values() if v.space not in (".local", ".param")]
        if not statics:
            continue
        # A name stays if it can, as debug information refers to it.
        free = _names_beside(module, (each for each in functions if each is not function))
        names = {variable.name: free.claim(variable.name) for variable in statics}
        blocks = tuple(
            replace(b, instructions=tuple(_renamed_instruction(i, names) for i in b.instructions))
            for b in body.blocks
        )
        variables = {name: v for name, v in body.variables.items() if name not in names}
        moved = [_renamed_variable(variable, names) for variable in statics]
        moved_from = function.with_body(replace(body, blocks=blocks, variables=variables))
        at = module.items.index(function)
        items = (*module.items[:at], *moved, moved_from, *module.items[at + 1 :])
        module = replace(module, items=items)
    return module


def _declared_in_time(module: PtxModule, kernel: str) -> PtxModule:
    """Moves the kernel behind all that it now names, and leaves a declaration in its place."""
    function, items = module.functions[kernel], list(module.items)
    first: dict[str, int] = {}
    for position, item in enumerate(items):
        if isinstance(item, Function | Variable):
            first.setdefault(item.name, position)
    at = items.index(function)
    last = max((first[name] for name in named_by(module, kernel)), default=0)
    if last <= at:
        return module
    items.insert(last + 1, function)
    items[at] = replace(function, definition=None, directives={}, pragmas=())
    return replace(module, items=tuple(items))
