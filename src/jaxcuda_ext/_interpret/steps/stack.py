"""alloca, stacksave and stackrestore, on an arena in the function's frame."""

import numpy as np

from jaxcuda_ext._interpret.faults import Fault, Unsupported
from jaxcuda_ext._interpret.operands import Operands, expect_operands
from jaxcuda_ext._interpret.state import Lanes, LocalVariable, Step
from jaxcuda_ext._ptx import Immediate, Instruction, Register

STACK_TOP = Register("#stack", ".u64")
_ARENA = "#arena"
_ARENA_BYTES = 16384


def _type_of(instruction: Instruction) -> str:
    if instruction.modifiers[-1:] not in (("u32",), ("u64",)):
        raise Unsupported("its type must be .u32 or .u64")
    return instruction.modifiers[-1]


def allocate(instruction: Instruction, operands: Operands) -> Step:
    target, size, alignment, *_ = (*expect_operands(instruction, 2, 3), Immediate(8))
    if not isinstance(alignment, Immediate) or alignment.value < 1:
        raise Unsupported("its alignment must be a positive constant")
    step_size = max(alignment.value, 8)
    read_size = operands.reader(size, _type_of(instruction))
    write = operands.writer(target, _type_of(instruction))
    read_top, write_top = operands.reader(STACK_TOP, "u64"), operands.writer(STACK_TOP, "u64")
    operands.layout.variables[_ARENA] = LocalVariable("the memory from alloca", _ARENA_BYTES)

    def step(lanes: Lanes) -> None:
        start = (read_top(lanes) + (step_size - 1)) // step_size * step_size
        end = start + np.minimum(read_size(lanes), _ARENA_BYTES + 1)
        if end.max() > _ARENA_BYTES:
            problem = f"stack overflow: alloca has {_ARENA_BYTES} bytes for each call"
            raise Fault(lanes.threads[np.argmax(end)], problem)
        write_top(lanes, end)
        arena = lanes.frame.variable(_ARENA)
        write(lanes, start + lanes.batch.memory.address_of(arena, lanes.threads[0]))

    return step


def save(instruction: Instruction, operands: Operands) -> Step:
    write = operands.writer(expect_operands(instruction, 1)[0], _type_of(instruction))
    read = operands.reader(STACK_TOP, "u64")
    return lambda lanes: write(lanes, read(lanes))


def restore(instruction: Instruction, operands: Operands) -> Step:
    read = operands.reader(expect_operands(instruction, 1)[0], _type_of(instruction))
    write = operands.writer(STACK_TOP, "u64")
    return lambda lanes: write(lanes, read(lanes))
