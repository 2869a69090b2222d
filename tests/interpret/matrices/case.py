"""One use of a matrix instruction, and the kernel that runs many of them."""

import dataclasses
import functools
import hashlib

import jax
import numpy as np

import jaxcuda_ext as jx
from matrices import operands

SHARED_BYTES = 32768
_PROLOGUE = f"""
.version 8.7
.target sm_90a
.address_size 64
.visible .entry batch(.param .u64 sources, .param .u64 results) {{
.shared .align 1024 .b8 tile[{SHARED_BYTES}];
.reg .b32 %thread, %tile, %at, %word;
.reg .b64 %sources, %results, %in, %out, %address;
.reg .pred %p;
mov.u32 %thread, %tid.x;
mov.u32 %tile, tile;
ld.param.u64 %sources, [sources];
ld.param.u64 %results, [results];
cvta.to.global.u64 %sources, %sources;
cvta.to.global.u64 %results, %results;
"""


@dataclasses.dataclass(frozen=True)
class Case:
    name: str
    body: str  # PTX that reads at `%in` and writes at `%out`.
    inputs: tuple[tuple[str, int, str], ...]  # The type, bytes and values of each part.
    result: str  # The type of the result.
    result_bytes: int

    def data(self):
        parts = (
            operands.generate(f"{self.name} {at}", *part) for at, part in enumerate(self.inputs)
        )
        return np.concatenate(list(parts))

    def digest(self):
        return hashlib.sha256(self.body.encode() + self.data().tobytes()).hexdigest()[:8]


class Body:
    """Writes a case. Registers travel through memory as rows, with one cell for each thread."""

    def __init__(self, threads=32):
        self._threads = threads
        self._lines, self._inputs, self._result_bytes = [], [], 0

    def add(self, *lines):
        self._lines += lines

    def memory(self, type_, size, values):
        """Adds an input, and returns its offset from `%in`."""
        self._inputs.append((type_, size, values))
        return sum(size for _, size, _ in self._inputs[:-1])

    def declare(self, name, type_, count):
        self.add(f".reg .b{8 * _cell(type_)} %{name}<{count}>;")
        return "{" + ", ".join(f"%{name}{i}" for i in range(count)) + "}"

    def load(self, name, type_, count, values):
        """Declares registers and fills them from a new input."""
        cell, vector = _cell(type_), self.declare(name, type_, count)
        start = self.memory(type_, count * self._threads * cell, values)
        self.add(f"mad.wide.u32 %address, %thread, {cell}, %in;")
        for i in range(count):
            offset = start + i * self._threads * cell
            self.add(f"ld.global.b{8 * cell} %{name}{i}, [%address+{offset}];")
        return vector

    def store(self, name, type_, count):
        cell = _cell(type_)
        self.add(f"mad.wide.u32 %address, %thread, {cell}, %out;")
        for i in range(count):
            self.add(f"st.global.b{8 * cell} [%address+{self._result_bytes}], %{name}{i};")
            self._result_bytes += self._threads * cell

    def fill_shared(self, type_, size, values, at=0):
        start = self.memory(type_, size, values)
        self.add(
            "{ .reg .b32 %w<4>;",
            "mul.lo.u32 %at, %thread, 16;",
            "FILL: mad.wide.u32 %address, %at, 1, %in;",
            f"ld.global.v4.b32 {{%w0, %w1, %w2, %w3}}, [%address+{start}];",
            "add.u32 %word, %tile, %at;",
            f"st.shared.v4.b32 [%word+{at}], {{%w0, %w1, %w2, %w3}};",
            f"add.u32 %at, %at, {16 * self._threads};",
            f"setp.lt.u32 %p, %at, {size};",
            "@%p bra FILL; }",
        )

    def finish(self, name, result, result_bytes=None):
        size = result_bytes or self._result_bytes
        return Case(name, "\n".join(self._lines), tuple(self._inputs), result, size)


def _cell(type_):
    return 8 if type_ == "f64" else 4


class Batch:
    """Runs cases one after another in one block."""

    def __init__(self, cases, threads=32):
        self.cases, self._threads = cases, threads

    @functools.cached_property
    def kernel(self):
        lines, read, written = [_PROLOGUE], 0, 0
        for case in self.cases:
            lines += [f"add.u64 %in, %sources, {read};", f"add.u64 %out, %results, {written};"]
            lines += ["{", case.body, "}", "bar.sync 0;"]
            read += sum(size for _, size, _ in case.inputs)
            written += case.result_bytes
        return jx.Module.from_ptx("\n".join([*lines, "ret;", "}", ""])).kernel("batch")

    def run(self, device):
        """The bytes of each case's result, by its name."""
        data = np.concatenate([case.data() for case in self.cases])
        ends = np.cumsum([case.result_bytes for case in self.cases])
        out = jx.Out((int(ends[-1]),), np.uint8, fill=0)
        result = self.kernel(jax.device_put(data, device), out, grid=1, block=self._threads)
        parts = np.split(np.array(result), ends[:-1])
        return {case.name: part for case, part in zip(self.cases, parts, strict=True)}
