"""`checked()` names each bug in bugs.cu, and the process then goes on to a right result."""

import re
from pathlib import Path

import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import jaxcuda_ext as jx
from jaxcuda_ext._plan import poisoned_with

SOURCE = Path(__file__).with_name("bugs.cu")
module = jx.Module.from_file(SOURCE)
X = np.arange(128, dtype=np.int32)

_X, _Y, _SPARE = r"parameter 0 \(const int\* x\)", r"parameter 1 \(int\* y\)", r"parameter 2 .*"
READ_PAST_X = f"out-of-bounds 4-byte read at byte offset 512 of {_X}, which has 512 bytes"
WRITE_PAST_Y = f"out-of-bounds 4-byte write at byte offset 512 of {_Y}, which has 512 bytes"
WRITE_PAST_SPARE = f"4-byte write at byte offset 24 of {_SPARE}, which has 24 bytes"
BUGS = {
    "read_past": READ_PAST_X,
    "read_before": f"read at byte offset -4 of {_X}",
    "write_past": WRITE_PAST_Y,
    "write_far_past": f"write at byte offset 400000508 of {_Y}",
    "index_wraps": f"read at byte offset 17179869180 of {_X}",
    "into_another_array": f"write at byte offset 256 of {_SPARE}",
    "byte_past": f"1-byte read at byte offset 512 of {_X}",
    "vector_straddles_the_end": f"16-byte write at byte offset 16 of {_SPARE}, which has 24",
    "last_of_a_run": READ_PAST_X,
    "loop_runs_once_too_often": READ_PAST_X,
    "gather_by_bad_data": READ_PAST_X,
    "atomic_past": WRITE_PAST_Y,
    "reduction_past": WRITE_PAST_SPARE,
    "read_only_load_past": READ_PAST_X,
    "volatile_load_past": READ_PAST_X,
    "one_of_two_arrays": WRITE_PAST_SPARE,
    "in_a_device_function": READ_PAST_X,
    "misaligned_word": f"misaligned 4-byte read at byte offset 506 of {_X}.* multiple of 4",
    "misaligned_vector": f"misaligned 16-byte read at byte offset 492 of {_X}.* multiple of 16",
    "write_to_an_input": f"write at byte offset 508 of {_X}, which is read-only",
    "null_pointer": r"4-byte read through a null pointer \(address 0x1fc\)",
    "wild_pointer": "read at the .*address 0x1234567891fc, which is in no array or variable",
    "constant_past": "read at byte offset 16 of constant zeros, which has 16 bytes",
    "device_variable_past": "write at byte offset 16 of global variable counters",
    "shared_into_the_next": "write at byte offset 256 of shared variable first",
    "shared_before": "read at byte offset -4 of shared variable tile",
    "shared_misaligned": "misaligned 4-byte read at byte offset 251 of shared variable tile",
    "dynamic_shared_past": "write at byte offset 256 of dynamic shared variable staged",
    "shared_by_a_generic_pointer": "read at byte offset 256 of shared variable tile",
    "async_copy_from_past": READ_PAST_X,
    "async_copy_to_past": "write at byte offset 256 of shared variable tile",
    "matrix_row_past": "16-byte read at byte offset 512 of shared variable tile",
    "fragment_past": f"512-byte read at byte offset 32 of {_X}",
    "failed_assertion": r"assertion `x\[.*\] < 128 - bug` failed in .*failed_.*bugs\.cu:\d+",
    "trap": "the kernel executed a trap",
    "search_never_finds": READ_PAST_X,
    "flag_is_never_set": WRITE_PAST_SPARE,
}
BY_A_WHOLE_WARP = {"fragment_past"}


def run(name, bug):
    arrays = X, jx.Out(X), jx.Scratch(6, np.int32, fill=0)
    return np.asarray(module.kernel(name)(*arrays, bug, grid=2, block=64, shared_memory=256))


def report_of(name):
    with pytest.raises(jax.errors.JaxRuntimeError) as caught:
        run(name, 1)
    return re.findall(r"Kernel \w+: .*\n  in block.*PTX line \d+\)", str(caught.value))[-1]


def test_an_assertion_before_a_counted_barrier_is_left_as_it_is(caplog):
    """If its warp only exited, the others would wait at that barrier for ever."""
    with jx.checked():
        assert_array_equal(run("counted_barrier_after_an_assertion", 0), X)
    assert "except for its assertions and traps" in caplog.text


@pytest.mark.parametrize("name", BUGS)
def test_the_bug_is_named_and_its_twin_then_runs(name):
    with jx.checked():
        report = report_of(name)
        assert_array_equal(run(name, 0), X)
    thread = r"\d+" if name in BY_A_WHOLE_WARP else "63"
    where = rf"in block \(1, 0, 0\), thread \({thread}, 0, 0\), at .*bugs\.cu:\d+"
    assert re.match(rf"Kernel {name}: .*{BUGS[name]}.*\n  {where}", report), report


@pytest.mark.parametrize(
    "name",
    [
        "write_past",
        "misaligned_vector",
        "write_to_an_input",
        "null_pointer",
        "constant_past",
        "dynamic_shared_past",
        "failed_assertion",
        "trap",
    ],
)
def test_the_words_are_the_interpreters(name):
    with jx.checked():
        report = report_of(name)
    with poisoned_with(None), jax.default_device(jax.devices("cpu")[0]):
        assert report == report_of(name)
