"""A rewritten kernel means what the untouched one means."""

import functools
import itertools
import random
import subprocess

import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import jaxcuda_ext as jx
from jaxcuda_ext._compile.toolchain import nvcc_steps
from jaxcuda_ext._plan import batch_plan

from support import kernels
from support.machine_code import machine_code

pytestmark = pytest.mark.slow

NUMBERS = {
    "bool": np.bool_,
    "signed char": np.int8,
    "unsigned short": np.uint16,
    "int": np.int32,
    "float": np.float32,
    "long long": np.int32,
}
WORDS = 3  # in each array, so that members of a batch need padding


class GeneratedCall:
    """A kernel that takes one struct, and copies out the bytes of each number and array in it."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.types, self.paths, self._structs = [], [], []
        self.shape = self._struct("p", depth=0)
        self.grid = self.random.choice([1, 3])
        self.sizes = self.random.choice([(), (2,), (3,), (2, 3), (2, 1, 2)])
        # The struct may be read in place, by value in a callee, or through its address.
        ways = ["__forceinline__", "__noinline__"], ["", "&"], ["", "const __grid_constant__"]
        self.reading = tuple(map(self.random.choice, ways))
        # A number cannot be traced if the parameter's own address leaves the kernel.
        self.traced_share = 0 if self.reading == tuple(way[1] for way in ways) else 0.5

    def _struct(self, path, depth):
        """Declares it, and returns its shape: nested tuples of indices into `types`."""
        members, shape = [], []
        kinds = [
            self.random.choice([*NUMBERS, "const int*", "const int*", "struct", "array"])
            for _ in range(self.random.randint(2, 5))
        ]
        if not depth:
            kinds.insert(self.random.randrange(len(kinds)), "long long*")
        for index, kind in enumerate(kinds):
            if kind == "struct" and depth < 2:
                shape.append(self._struct(f"{path}.m{index}", depth + 1))
                members.append(f"S{len(self._structs) - 1} m{index};")
            elif kind in ("struct", "array"):
                element = self.random.choice(["unsigned short", "float", "const int*"])
                shape.append(tuple(self._leaf(element, f"{path}.m{index}[{i}]") for i in (0, 1)))
                members.append(f"{element} m{index}[2];")
            else:
                shape.append(self._leaf(kind, f"{path}.m{index}"))
                members.append(f"{kind} m{index};")
        layout = self.random.choice(["", "", "__attribute__((packed))", "alignas(16)"])
        self._structs.append(f"struct {layout} S{len(self._structs)} {{ {' '.join(members)} }};")
        return tuple(shape)

    def _leaf(self, c_type, path):
        self.types.append(c_type)
        self.paths.append(path)
        return len(self.types) - 1

    @functools.cached_property
    def kernel(self):
        shown = {"const int*": f"{{}}[blockIdx.x % {WORDS}]", "float": "__float_as_int({})"}
        values = [
            "gridDim.x" if c_type == "long long*" else shown.get(c_type, "{}").format(path)
            for c_type, path in zip(self.types, self.paths, strict=True)
        ]
        out, whole = self.paths[self.types.index("long long*")], f"S{len(self._structs) - 1}"
        body = "".join(
            f"{out}[blockIdx.x * {len(values)} + {i}] = {value};" for i, value in enumerate(values)
        )
        inlining, passing, in_place = self.reading
        return jx.Module.from_source(f"""{" ".join(self._structs)}
            __device__ {inlining} void show(const {whole}{passing} p) {{ {body} }}
            __global__ void k({in_place} {whole} p) {{ show(p); }}""").kernel("k")

    def __call__(self, *leaves):
        return self.kernel(jax.tree.map(leaves.__getitem__, self.shape), grid=self.grid, block=1)


def generated_values(call, rng):
    """For each leaf: its values, the levels that map it, and whether it is traced."""
    for c_type in call.types:
        is_traced = c_type == "const int*" or (
            c_type in NUMBERS and call.random.random() < call.traced_share
        )
        levels = [is_traced and call.random.random() < 0.6 for _ in call.sizes]
        shape = [*itertools.compress(call.sizes, levels), *[WORDS] * (c_type == "const int*")]
        values = rng.integers(-(2**31), 2**31, shape).astype(NUMBERS.get(c_type, np.int32))
        yield (values % 2 == 0 if c_type == "bool" else values), levels, is_traced


@pytest.mark.parametrize("seed", range(40))
def test_a_generated_call_gives_the_same_bytes_rewritten_and_untouched(seed):
    call = GeneratedCall(seed)
    values, levels, is_traced = zip(
        *generated_values(call, np.random.default_rng(seed)), strict=True
    )

    def with_out(*leaves):
        out = jx.Out((call.grid, len(leaves)), np.int64)
        return call(
            *(out if t == "long long*" else x for t, x in zip(call.types, leaves, strict=True))
        )

    def rewritten(*given):
        return with_out(
            *(x if t else v[()] for x, v, t in zip(given, values, is_traced, strict=True))
        )

    for level, size in reversed(list(enumerate(call.sizes))):
        axes = [0 if each[level] else None for each in levels]
        rewritten = jax.vmap(rewritten, tuple(axes), axis_size=size)
    with jax.enable_x64():
        got = np.asarray(jax.jit(rewritten)(*values))
        for index in np.ndindex(call.sizes):
            own = (
                v[tuple(itertools.compress(index, m))] for v, m in zip(values, levels, strict=True)
            )
            assert got[index].tobytes() == np.asarray(with_out(*own)).tobytes()


ADD = "__global__ void k(int a, const int* x, int* out) { *out = *x + a + __CUDA_ARCH__; }"
ONE = np.ones(1, np.int32)


def adding(module):
    return lambda a, x: module.kernel("k")(a, x, jx.Out(x), grid=1, block=1)


def fused_plan(call):
    return batch_plan(kernels.plan_of(lambda x: call(0, x), ONE), ((True,),), ())


def fatbin(folder, *flags):
    (folder / "k.cu").write_text("#ifndef __CUDA_ARCH__\n#define __CUDA_ARCH__ 0\n#endif\n" + ADD)
    subprocess.run([nvcc_steps.find_nvcc(), "-fatbin", *flags, "k.cu"], cwd=folder, check=True)
    return jx.Module.from_file(folder / "k.fatbin", arch="sm_90")


def test_a_fatbins_ptx_for_another_architecture_is_never_rewritten(tmp_path):
    flags = "-gencode=arch=compute_90,code=sm_90", "-gencode=arch=compute_80,code=compute_80"
    call = adding(fatbin(tmp_path, *flags))
    assert not fused_plan(call).batch.is_fused
    with pytest.raises(jx.SignatureError, match="without the PTX that it was made from"):
        kernels.plan_of(call, 0, ONE)


def test_a_fatbins_own_ptx_is_rewritten_though_it_has_newer(tmp_path):
    flags = (
        "-gencode=arch=compute_80,code=[sm_90,compute_80]",
        "-gencode=arch=compute_86,code=compute_86",
    )
    assert "800" in kernels.plan_of(adding(fatbin(tmp_path, *flags)), 0, ONE).kernel.ptx


@pytest.mark.parametrize("form", ["nvrtc", "nvcc", "fatbin"])
@pytest.mark.parametrize("flag", ["-Xptxas=-dlcm=cg", "-Xptxas=-O0", "-G"])
def test_the_assemblers_flags_reach_every_rewrite(form, flag, tmp_path):
    def codes(*options):
        if form == "fatbin":
            call = adding(fatbin(tmp_path, "-arch=sm_90", *options))
        else:
            call = adding(jx.Module.from_source(ADD, options=options, compiler=form, arch="sm_90"))
        plans = kernels.plan_of(call, 0, ONE), fused_plan(call)
        return [machine_code(plan.kernel.cubin)[".text._Z1kiPKiPi"] for plan in plans]

    for plain, flagged in zip(codes(), codes(flag), strict=True):
        assert plain != flagged


def test_a_register_limit_holds_after_a_rewrite():
    source = """__global__ void k(int a, const int* x, int* out) {
      int v[64];
      for (int i = 0; i < 64; ++i) v[i] = x[i];
      while (a--) for (int i = 0; i < 64; ++i) v[i] *= v[(i + 7) % 64];
      for (int i = 0; i < 64; ++i) out[i] = v[i];
    }"""
    free, limited = (
        kernels.plan_of(adding(jx.Module.from_source(source, options=options)), 0, ONE).kernel
        for options in ([], ["--maxrregcount=32"])
    )
    assert limited.entry.registers <= 32 < free.entry.registers


@pytest.mark.parametrize(
    "declaration", ["__constant__ const", "__device__ const", "__device__ constexpr"]
)
def test_constants_are_refused_for_a_variable_that_the_compiler_may_fold(declaration):
    k = jx.Module.from_source(f"""{declaration} float gains[2] = {{2, 3}};
        __global__ void k(int i, float* out) {{ *out = gains[0] + gains[i]; }}""").kernel("k")
    with pytest.raises(jx.SignatureError, match=r"gains.*const"):
        k(1, jx.Out(1, np.float32), grid=1, block=1, constants={"gains": np.ones(2, np.float32)})
    assert_array_equal(k(1, jx.Out(1, np.float32), grid=1, block=1), [5])
