import sys
import threading

import numpy as np
import pytest

import jaxcuda_ext as jx

LIVE_OBJECTS = """
import itertools, os, threading, warnings
import numpy as np
import jaxcuda_ext as jx

stream, batch = jx.Stream(), np.ones(1 << 20, np.uint8)
pinned, buffer = jx.PinnedBuffer.from_bytes(batch), jx.device_pool().allocate(1 << 20, stream)
event = jx.Event().record(stream)
kernel = jx.Module.from_source("__global__ void poke(int* p) { *p = 1; }").kernel("poke").load()
array = jx.to_device(batch)
view = jx.to_host(array)
pinned.copy_to(buffer, stream=stream)
kernel.launch(buffer, grid=1, block=1, stream=stream)
"""


def test_exit_is_clean_with_live_objects_threads_and_a_half_used_prefetch(run_script):
    result = run_script(
        LIVE_OBJECTS
        + """
def spin(started):
    own, host = jx.Stream(), jx.PinnedBuffer(4096)
    while True:
        host.copy_to(jx.device_pool().allocate(4096, own), stream=own)
        own.record().synchronize()
        started.set()

for _ in range(3):
    started = threading.Event()
    threading.Thread(target=spin, args=[started], daemon=True).start()
    assert started.wait(60)
batches = jx.prefetch(itertools.repeat(batch))
kept = next(batches)
cycle = [jx.Stream(), jx.PinnedBuffer(8), jx.device_pool().allocate(8)]
cycle.append(cycle)
stream.__enter__()
print("end")
"""
    )
    assert (result.returncode, result.stdout, result.stderr) == (0, "end\n", "")


@pytest.mark.real_driver
def test_exit_is_clean_after_a_kernel_fault(run_script):
    result = run_script(
        LIVE_OBJECTS
        + """
try:
    kernel.launch(None, grid=1, block=1, stream=stream)
    stream.synchronize()
except jx.CudaError as error:
    print(error.code, error.name)
del event, pinned
""",
        # XLA logs its own failures to release a faulted context.
        env={"TF_CPP_MIN_LOG_LEVEL": "3"},
    )
    assert (result.returncode, result.stdout) == (0, "700 CUDA_ERROR_ILLEGAL_ADDRESS\n")
    assert result.stderr == ""


def test_a_forked_child_is_told_to_use_spawn_and_harms_nothing(run_script):
    result = run_script(
        LIVE_OBJECTS
        + """
import signal
warnings.simplefilter("ignore")  # JAX and Python both warn about fork.
uses = '''
stream.synchronize()
event.record(stream)
event.done
pinned.read()
pinned.copy_to(buffer)
buffer.__dlpack__()
kernel.launch(buffer, grid=1, block=1, stream=stream)
pool.allocate(8, stream)
pool.free_all_blocks()
jx.Stream()
jx.Event()
jx.PinnedBuffer(8)
jx.pinned_empty(8, np.uint8)
jx.to_device(batch)
jx.to_device(batch[:8])
jx.to_host(array)
jx.memory_stats()
'''
pool = jx.device_pool()
pool.allocate(8, stream).close()
if (child := os.fork()) == 0:
    signal.alarm(30)
    for use in uses.strip().splitlines():
        try:
            eval(use)
            print(use, "worked", flush=True)
        except Exception as error:
            if not (isinstance(error, jx.Error) and "spawn" in str(error)):
                print(use, repr(error), flush=True)
    del stream, event, pinned, buffer, kernel, view
    os._exit(int(jx.is_available()))
print(os.waitpid(child, 0)[1], pinned.copy_from(buffer, stream=stream).read()[-1])
"""
    )
    assert (result.returncode, result.stdout, result.stderr) == (0, "0 1\n", "")


@pytest.mark.parametrize(
    "block",
    [
        lambda stream, pinned: stream.synchronize(),
        lambda stream, pinned: stream.record().synchronize(),
        lambda stream, pinned: stream.record().elapsed_ms(stream.record()),
        lambda stream, pinned: pinned.read(),
        lambda stream, pinned: memoryview(pinned),
        lambda stream, pinned: pinned.close(),
    ],
)
def test_a_blocking_call_lets_other_threads_run(gate, block):
    stream, pinned = jx.Stream(), jx.PinnedBuffer.from_bytes(np.zeros(8))
    buffer, may_release = jx.device_pool().allocate(pinned.nbytes, stream), threading.Event()
    released = []

    def release():
        may_release.wait()
        released.append(True)
        gate.release()

    thread = threading.Thread(target=release, daemon=True)
    thread.start()
    gate.hold(stream)
    pinned.copy_to(buffer, stream=stream)
    interval = sys.getswitchinterval()
    # Now the other thread runs only if this one gives up the GIL.
    sys.setswitchinterval(100)
    try:
        may_release.set()
        block(stream, pinned)
        assert released
    finally:
        sys.setswitchinterval(interval)
        thread.join()


def test_exit_is_clean_while_a_loader_is_busy_in_jax(run_script):
    result = run_script("""
        import jax, numpy as np, threading, jaxcuda_ext as jx
        is_busy = threading.Event()
        def loader():
            yield np.ones(4, np.float32)
            double = jax.jit(lambda x: 2 * x)
            while True:
                np.asarray(double(np.ones(1000, np.float32)))
                is_busy.set()
        for batch in jx.prefetch(loader()):
            assert is_busy.wait(60)
            break
    """)
    assert (result.returncode, result.stderr) == (0, "")


def test_a_process_that_has_made_a_subinterpreter_can_copy(run_script):
    name = "_interpreters" if sys.version_info >= (3, 13) else "_xxsubinterpreters"
    pytest.importorskip(name)
    result = run_script(f"""
        import {name} as interpreters, numpy as np, jaxcuda_ext as jx
        interpreters.destroy(interpreters.create())
        print(jx.to_host(jx.to_device(np.ones(1 << 20, np.int32))).sum())
    """)
    assert result.stdout == f"{1 << 20}\n"
