"""What one process saves, another runs: with no source and no compiler."""

import itertools
import pickle
import re
from pathlib import Path

import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from support import deviceless, kernels, symbolic
from support.process import TESTS, run_python
from support.saved_program import PROGRAMS, X

# Every release must go on running these. Add files here; never replace one.
RELEASED = sorted((Path(__file__).parent / "saved").glob("*.jaxexport"))
NO_COMPILER = """
        import sys
        sys.modules["cuda.bindings"] = sys.modules["cuda.pathfinder"] = None
        import pickle, jax, jaxcuda_ext, numpy as np
        saved, args = pickle.loads(open(sys.argv[1], "rb").read())
"""


def read(path):
    return jax.export.deserialize(bytearray(path.read_bytes()))


def program_in(path):
    return PROGRAMS[path.stem.partition("-")[2] or "batched"]


def marked(name, value):
    return pytest.param(value, id=name, marks=[kernels.needs_hopper] * ("hopper" in name))


each_released = pytest.mark.parametrize("path", [marked(each.name, each) for each in RELEASED])


def test_the_released_exports_hold_every_attribute_and_target():
    manual = (TESTS.parent / "docs/architecture.md").read_text()
    table = manual.partition("| Attribute | Type")[2].partition("\n\n")[0]
    attributes = [re.findall(r"`(\w+)`", row.split("|")[1]) for row in table.splitlines()[2:]]
    wanted = {*itertools.chain(*attributes), *re.findall(r"`(jaxcuda_ext_\w+_v\d+)`", manual)}
    held = {word for path in RELEASED for word in re.findall(r"\w+", read(path).mlir_module())}
    assert len(wanted) > 30
    assert wanted - held == {"in_place"}  # Only a program for several GPUs has it.


@each_released
def test_a_released_export_still_compiles(path):
    exported = read(path)
    arrays = [deviceless.array(each.shape) for each in program_in(path).arguments]
    compiled = deviceless.compile_for_gpu(exported.call, *arrays).as_text()
    assert compiled.count('_target="jaxcuda_ext_') == exported.mlir_module().count("@jaxcuda_ext_")


@pytest.mark.parametrize("program", [marked(*each) for each in PROGRAMS.items()])
def test_the_saved_programs_give_the_same_results_from_source(program):
    results = jax.tree.leaves(jax.jit(program.function)(*program.arguments))
    for result, expected in zip(results, program.expected, strict=True):
        assert_array_equal(result, expected)


def assert_runs_with_no_compiler(folder, data, program):
    (folder / "in").write_bytes(pickle.dumps((data, program.arguments)))
    script = f"""{NO_COMPILER}
        results = jax.export.deserialize(bytearray(saved)).call(*args)
        np.savez(sys.argv[2], *jax.tree.leaves(results))
    """
    run_python(script, folder / "in", folder / "out.npz")
    results = np.load(folder / "out.npz").values()
    for result, expected in zip(results, program.expected, strict=True):
        assert_array_equal(result, expected)


@pytest.mark.gpu
@each_released
def test_a_released_export_runs_in_a_process_with_no_compiler(tmp_path, path):
    assert_runs_with_no_compiler(tmp_path, path.read_bytes(), program_in(path))


@pytest.mark.gpu
def test_so_does_a_fresh_one(tmp_path):
    program = PROGRAMS["batched"]
    assert_runs_with_no_compiler(tmp_path, program.export().serialize(), program)


@pytest.mark.gpu
def test_one_export_runs_at_three_sizes_with_no_compiler(tmp_path):
    data = symbolic.exported(lambda x: symbolic.reverse(x) + symbolic.staged(x)).serialize()
    arrays = [symbolic.counting(n) for n in (1, 100, 20_000)]
    (tmp_path / "in").write_bytes(pickle.dumps((data, arrays)))
    script = f"""{NO_COMPILER}
        np.savez(sys.argv[2], *map(jax.export.deserialize(bytearray(saved)).call, args))
    """
    run_python(script, tmp_path / "in", tmp_path / "out.npz")
    for result, x in zip(np.load(tmp_path / "out.npz").values(), arrays, strict=True):
        assert_array_equal(result, 2 * x[::-1])


@pytest.mark.gpu
def test_a_serialised_executable_runs_in_a_process_with_no_compiler(tmp_path):
    from jax.experimental.serialize_executable import serialize

    compiled = jax.jit(jax.vmap(kernels.repeat(kernels.add_one, 6))).lower(X).compile()
    (tmp_path / "in").write_bytes(pickle.dumps((serialize(compiled), (X,))))
    script = f"""{NO_COMPILER}
        from jax.experimental.serialize_executable import deserialize_and_load
        np.save(sys.argv[2], deserialize_and_load(*saved)(*args))
    """
    run_python(script, tmp_path / "in", tmp_path / "out.npy")
    assert_array_equal(np.load(tmp_path / "out.npy"), X + 6)


def test_export_needs_no_gpu():
    assert PROGRAMS["batched"].export().platforms == ("cuda",)
