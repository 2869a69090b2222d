"""Passes on the IR itself. tests/jax runs what they make through vmap and jit."""

import jax
import jax.numpy as jnp
import pytest

import jaxcuda_ext as jx
from jaxcuda_ext._ptx import Field, NotRewritableError, fuse_batch, parse_ptx, print_ptx, prune
from jaxcuda_ext._ptx.parse import bodies, modules

from support.machine_code import assert_round_trips


@pytest.mark.differs_when_checked
def test_a_call_parses_its_ptx_once_and_only_the_functions_that_it_uses(monkeypatch):
    parsed = []

    def counting(reader):
        read = reader.read
        monkeypatch.setattr(reader, "read", lambda self: parsed.append(reader) or read(self))

    counting(modules._ModuleReader)
    counting(bodies._BodyReader)
    kernel = jx.Module.from_source("""
        __constant__ float shift;
        __global__ void unused(float* out) { *out = 1; }
        __global__ void k(float a, const float* x, float* out) { *out = a * *x + shift; }
    """).kernel("k")

    def call(a, x):
        return kernel(a, x, jx.Out(x), grid=1, block=1, constants={"shift": jnp.ones(1)})

    assert jax.vmap(call)(jnp.array([2.0, 3.0]), jnp.ones((2, 1))).tolist() == [[3], [4]]
    assert parsed == [modules._ModuleReader, bodies._BodyReader]


def test_pruning_keeps_what_the_kernel_reaches_and_what_is_asked_for(compile_image):
    module = parse_ptx(compile_image("sm_90a", "-lineinfo")[0])
    pruned = prune(module, "dispatch", ["table"])
    assert list(pruned.kernels) == ["dispatch"]
    assert {"counter", "table"} <= pruned.variables.keys()
    assert not {"pointer", "flag"} & pruned.variables.keys()
    assert_round_trips(print_ptx(pruned), "sm_90a")


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ("mov.u32 r, %clusterid.x;", "uses %clusterid"),
        ("teleport.b32 r;", "line 3 may depend on the whole grid"),
        ("call elsewhere;", "calls elsewhere"),
        ("mov.u64 a, p; st.u64 [a], a;", "takes that parameter's address"),
        ("cvt.u64.u32 b, r; mov.u64 a, p; add.u64 a, a, b; ld.param.u8 r, [a];", "address"),
    ],
)
def test_a_batch_is_not_fused_if_the_kernel_might_notice(code, reason):
    module = parse_ptx(f""".version 8.0 .target sm_90 .extern .func elsewhere();
        .entry k(.param .u64 p) {{ .reg .b32 r; .reg .b64 a, b;
        {code} }}""")
    with pytest.raises(NotRewritableError, match=reason):
        fuse_batch(module, "k", 1, (), {Field(0, 0, 8): [16]})
