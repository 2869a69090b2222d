"""Damaged PTX, images and signatures end in a result or in one of our errors.

For a longer run: `python tests/project/test_fuzz.py TARGET ROUNDS SEED`.
"""

import contextlib
import functools
import random
import re
import resource
import signal
import struct
import sys
import traceback
from dataclasses import replace

import lz4.block
import pytest
import zstandard

import jaxcuda_ext as jx
from jaxcuda_ext._binary.cubin import read_cubin
from jaxcuda_ext._binary.elf import Elf
from jaxcuda_ext._binary.fatbin import read_fatbin
from jaxcuda_ext._compile import BinaryUnit, PtxUnit, SourceUnit
from jaxcuda_ext._ptx import (
    Field,
    KnownLaunch,
    NotRewritableError,
    ScalarLoad,
    find_writes,
    fuse_batch,
    load_scalars,
    parse_initialiser,
    parse_ptx,
    print_ptx,
    prune,
)
from jaxcuda_ext._signature.layouts import builtin_layout, with_layouts
from jaxcuda_ext._signature.signatures import type_entry
from jaxcuda_ext._signature.variables import find_variable
from jaxcuda_ext._text import FATBIN_MAGIC

from support.images import ptx_entries
from support.process import run_python

pytestmark = pytest.mark.slow

ARCH = "sm_90"
CPU_SECONDS_A_ROUND = 5
EXTRA_MEMORY_BYTES = 1 << 30
ROUNDS = {"ptx": 400, "cubin": 1000, "fatbin": 1000, "dwarf": 200, "signature": 3000}

SOURCE = """
struct Base { short tag; };
struct Params : Base { const float* in; float2 scale[2]; enum { a, b } mode; };
__constant__ int table[3] = {1, -2, 3};
__device__ const int* alias = table;
__device__ __noinline__ float pick(float x) { return x + blockIdx.x; }
__global__ void __launch_bounds__(64) k(float* out, int n, Params p, uint2 v) {
  __shared__ float tile[64];
  tile[threadIdx.x] = p.in[n] * p.scale[1].y;
  __syncthreads();
  if (n > v.x) atomicAdd(out + blockIdx.x, pick(tile[v.y]) + table[n] + *alias);
}
"""
SIGNATURES = [
    "float* __restrict__ out, const int n, struct Params p, uint2 v",
    "(float (*out)[4], int32_t /* count */, Params, const ::uint2)",
    "void (*f)(int, float), signed n, ns::P<cuda::std::complex<float>, (1 > 2)> p, uint2 v",
]
ODD_WORDS = [
    *"{}[]()<>,;:@!|+-*/&=.%$\"'\\\0\n",
    *("", "/*", "//", "::", "0", "-1", "0x", "08", "1e999", "0f7FC0", "1/0", "1<<99999999999"),
    *("\u00b2", "\u0663", "\u00e9", "\ud800", "9" * 5000, "(" * 2000, "{" * 2000, "-" * 2000),
    *(".v4", ".b128", ".pred", ".param", ".entry", ".func", ".reg", "%r<99999999999>", "_"),
    *("const", "void", "long", "unsigned", "struct", "[]", "..."),
]
ODD_NUMBERS = [0, 1, 2, 0x7F, 0x80, 0xFF, 0xFFFF, 1 << 31, (1 << 32) - 1, 1 << 63, (1 << 64) - 1]


@functools.cache
def compiled(*options):
    return SourceUnit(SOURCE, options=options).kernel("k", ARCH)


def bare_entry():
    return ptx_entries(parse_ptx(compiled().ptx))[compiled().entry.symbol]


def damage_text(rng, text):
    words = re.findall(r"[%.]?\w+|\s+|.", text)
    for _ in range(rng.choice([1, 1, 2, 5])):
        at, source = rng.randrange(len(words) + 1), rng.randrange(len(words) + 1)
        new = rng.choice([[], [rng.choice(ODD_WORDS)], words[source : source + rng.choice([1, 9])]])
        words[at : at + rng.choice([0, 1, 1, 4])] = new
    return "".join(words)[: rng.randrange(len(text)) if rng.random() < 0.03 else None]


def damage_bytes(rng, data, regions):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 8])):
        start, size = rng.choice(regions)
        width = rng.choice([1, 1, 2, 4, 8])
        at = start + rng.randrange(size) // width * width
        nearby = int.from_bytes(data[at : at + width], "little") + rng.randint(-40, 40)
        value = rng.choice([rng.choice(ODD_NUMBERS), rng.getrandbits(64), nearby])
        data[at : at + width] = (value % (1 << 8 * width)).to_bytes(width, "little")
    return bytes(data[: rng.randrange(len(data)) if rng.random() < 0.03 else None])


@functools.cache
def sections(cubin, pattern):
    found = Elf(cubin).sections.values()
    return [(s.offset, s.size) for s in found if s.size and re.match(pattern, s.name)]


def fuzz_ptx(rng):
    text = damage_text(rng, compiled().ptx)
    module = parse_ptx(text)
    with contextlib.suppress(jx.Error):
        print_ptx(module)
    for variable in module.variables.values():
        with contextlib.suppress(jx.Error):
            parse_initialiser(variable)
    PtxUnit(text).kernel_names(ARCH)
    for symbol, entry in ptx_entries(module).items():
        if not entry.params:
            continue
        index = rng.randrange(len(entry.params))
        field = Field(index, 0, min(entry.params[index].size, 8))
        find_writes(module, symbol, KnownLaunch(frozenset({field})), frozenset({field}))
        with contextlib.suppress(jx.Error, NotRewritableError):
            print_ptx(load_scalars(module, symbol, [ScalarLoad(field, 0, 0, "u32", False)]))
        with contextlib.suppress(jx.Error, NotRewritableError):
            print_ptx(fuse_batch(prune(module, symbol), symbol, 4, [2], {field: [64, 32]}))
    find_variable(replace(compiled(), ptx=text, ir=module), "table", None)


def fuzz_cubin(rng):
    cubin = compiled().cubin
    (table,) = struct.unpack_from("<Q", cubin, 40)
    regions = [(0, 64), (table, len(cubin) - table)]
    regions += sections(cubin, r"\.(nv\.(info|compat)|symtab|strtab|shstrtab|rel)")
    unit = BinaryUnit(damage_bytes(rng, cubin, regions))
    for name in unit.kernel_names(unit.default_arch):
        find_variable(unit.kernel(name, unit.default_arch), "table", None)


@functools.cache
def fatbin():
    """A cubin stored three ways, then PTX, and where the headers and the packed data lie."""
    cubin, ptx = compiled().cubin, compiled().ptx.encode()
    body, regions = b"", [(0, 16)]
    for kind, flags, stored, size in [
        (2, 0x2000, lz4.block.compress(cubin, store_size=False), len(cubin)),
        (2, 0x8000, zstandard.compress(cubin), len(cubin)),
        (2, 0, cubin, 0),
        (1, 0x8000, zstandard.compress(ptx), len(ptx)),
    ]:
        header = struct.pack(
            "<H2xIQI8xI8xQ8xQ", kind, 64, len(stored), len(stored), 90, flags, size
        )
        regions += [(16 + len(body), 64), (80 + len(body), len(stored))]
        body += header + stored
    return FATBIN_MAGIC + struct.pack("<HHQ", 1, 16, len(body)) + body, regions


def fuzz_fatbin(rng):
    data = damage_bytes(rng, *fatbin())
    for member in read_fatbin(data):
        with contextlib.suppress(jx.Error):
            (PtxUnit if member.is_ptx else read_cubin)(member.read())
    unit = BinaryUnit(data)
    unit.kernel_names(unit.default_arch)


def fuzz_dwarf(rng):
    cubin = compiled("-G").cubin
    data = damage_bytes(rng, cubin, sections(cubin, r"\.debug_(info|abbrev)"))
    find_variable(compiled(), "table", lambda: data)
    params = with_layouts(bare_entry(), lambda: data).params
    for param in params:
        assert_members_fit(param)
    if params[2].fields is None:
        raise jx.Error("refused")


def assert_members_fit(param):
    end = 0
    for offset, member in param.fields or ():
        assert offset + member.size <= param.size
        if member.size:
            assert offset >= end
            end = offset + member.size
        assert_members_fit(member)


def fuzz_signature(rng):
    entry, signature = unnamed_entry(), rng.choice(SIGNATURES)
    if rng.random() < 0.3:
        symbol = compiled().entry.symbol.encode()
        symbol = damage_bytes(rng, symbol, [(2, len(symbol) - 2)]).decode(errors="replace")
        entry = replace(entry, symbol=symbol)
    else:
        signature = damage_text(rng, signature)
    typed = type_entry(entry, signature)
    assert [p.size for p in typed.params] == [p.size for p in entry.params]
    for param in typed.params:
        assert_members_fit(builtin_layout(param))


@functools.cache
def unnamed_entry():
    return replace(bare_entry(), symbol="k")


class TooSlow(BaseException):
    """Not an Exception, so that no handler under test can hide it."""


def stop(*_):
    raise TooSlow


def set_caps():
    compiled(), compiled("-G")
    with open("/proc/self/statm") as file:
        limit = int(file.read().split()[0]) * resource.getpagesize() + EXTRA_MEMORY_BYTES
    resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
    signal.signal(signal.SIGVTALRM, stop)


def fuzz(target, rounds, seed):
    """Whether every round ended well, with some inputs accepted and some refused."""
    accepted, faults = 0, {}
    for index in range(rounds):
        signal.setitimer(signal.ITIMER_VIRTUAL, CPU_SECONDS_A_ROUND)
        try:
            globals()[f"fuzz_{target}"](random.Random(f"{seed}/{index}"))
            accepted += 1
        except jx.Error:
            pass
        except (Exception, TooSlow) as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            report = f"seed {seed}, round {index}: {traceback.format_exc(limit=-4)[-1500:]}"
            faults.setdefault((place.filename, place.lineno), report)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    print(f"{target}: {accepted} of {rounds} accepted", *faults.values(), sep="\n")
    return not faults and 0 < accepted < rounds


def test_damaged_input_ends_in_a_result_or_in_one_of_our_errors():
    pytest.importorskip("cuda.bindings.nvrtc")
    script = """
        from project.test_fuzz import ROUNDS, fuzz, set_caps
        set_caps()
        assert all([fuzz(target, rounds, seed=0) for target, rounds in ROUNDS.items()])
    """
    assert run_python(script).stdout.count("accepted") == len(ROUNDS)


if __name__ == "__main__":
    set_caps()
    sys.exit(not fuzz(sys.argv[1], int(sys.argv[2]), int(sys.argv[3])))
