"""Finds the integer parameters that steer a kernel, as opposed to those that are only data."""

from collections.abc import Iterator

from jaxcuda_ext._ptx import isa
from jaxcuda_ext._ptx.dataflow.chains import Definition, def_use_chains
from jaxcuda_ext._ptx.dataflow.memory import KnownLaunch
from jaxcuda_ext._ptx.dataflow.propagation import Propagation
from jaxcuda_ext._ptx.dataflow.values import Form, FrameVariable, Origin
from jaxcuda_ext._ptx.ir import (
    TYPE_BYTES,
    Field,
    Instruction,
    PtxModule,
    Register,
    cached_while_alive,
    items_of,
    named_in,
)


@cached_while_alive
def steering_fields(module: PtxModule, kernel: str) -> list[Field]:
    """The parts of the parameters that reach a divisor, an address or a condition, in order."""
    function, analysis = module.functions[kernel], Propagation(module, kernel, KnownLaunch())
    chains = def_use_chains(function)
    params: dict[frozenset[Origin], int] = {
        frozenset({FrameVariable(kernel, p.name)}): i for i, p in enumerate(function.params)
    }

    def fields_loaded(load: Instruction, definition: Definition) -> Iterator[Field]:
        target, source = load.operands[:2]
        form, offset, origins = analysis.value_of(load, source)
        size = TYPE_BYTES.get(f".{load.modifiers[-1]}")
        if form is Form.ADDRESS and offset is not None and origins in params and size:
            for lane, item in enumerate(items_of(target)):
                if isinstance(item, Register) and item.name == definition.register:
                    yield Field(params[origins], offset + lane * size, size)

    pending = [
        chains.reads[instruction][register.name]
        for instruction in filter(analysis.comes_to, function.body.instructions)
        for register in _steering_registers(instruction)
    ]
    seen, found = set(), set[Field]()
    while pending:
        if (definition := pending.pop()) in seen:
            continue
        seen.add(definition)
        made_by = definition.instruction
        if made_by is None:
            pending += analysis.inputs_of(definition)
        elif made_by not in analysis.reached or isa.is_float(made_by):
            continue
        elif not isa.semantics(made_by).addresses:
            pending += chains.reads[made_by].values()
        elif made_by.opcode == "ld":
            found.update(fields_loaded(made_by, definition))
    return sorted(found)


def _steering_registers(instruction: Instruction) -> list[Register]:
    addresses = [address for address, _ in isa.memory_operands(instruction)]
    is_steered = isa.is_integer_division(instruction) or instruction.opcode == "selp"
    last = instruction.operands[-1:] if is_steered else ()
    named = named_in([instruction.guard, *addresses, *last])
    return [each for each in named if isinstance(each, Register)]
