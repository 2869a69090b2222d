import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxcuda_ext as jx


def test_a_stream_is_not_done_until_its_work_has_run(gate):
    stream = jx.Stream()
    assert stream.done
    gate.hold(stream)
    assert not stream.done
    gate.release()
    stream.synchronize()
    assert stream.done


@pytest.mark.parametrize("options", [{}, {"non_blocking": False}, {"priority": -1000}])
def test_each_new_stream_has_its_own_handle(options):
    first, second = jx.Stream(**options), jx.Stream(0, **options)
    assert len({first.handle, second.handle, jx.Stream.xla().handle, 0}) == 4
    assert first.__cuda_stream__() == (0, first.handle)
    assert not first.is_default
    assert f"{first.handle:#x}" in repr(first)


@pytest.mark.parametrize("by_event", [False, True])
def test_wait_orders_a_stream_after_an_event_or_a_stream(gate, by_event):
    first, second = jx.Stream(), jx.Stream()
    gate.hold(first)
    second.wait(first.record() if by_event else first)
    end = second.record()
    assert not end.done
    gate.release()
    assert end.synchronize().done


def test_closing_a_borrowed_stream_does_nothing():
    owned = jx.Stream()
    for stream in (jx.Stream.xla(), jx.Stream.default(), jx.Stream.from_handle(owned.handle)):
        handle = stream.handle
        stream.close()
        assert (stream.closed, stream.handle) == (False, handle)
    assert jx.Stream.default().is_default
    assert owned.record().synchronize().done


def test_blocks_nest_and_are_restored_after_an_exception():
    outer, inner = jx.Stream(), jx.Stream()

    def fail_inside():
        with inner:
            raise KeyError(jx.Stream.current())

    with outer:
        with pytest.raises(KeyError) as caught:
            fail_inside()
        assert caught.value.args[0] is inner
        assert jx.Stream.current() is outer
    assert jx.Stream.current().handle == jx.Stream.xla().handle


def test_the_current_stream_belongs_to_one_thread():
    with jx.Stream(), ThreadPoolExecutor(1) as thread:
        assert thread.submit(jx.Stream.current).result().handle == jx.Stream.xla().handle


def test_a_block_starts_after_the_stream_it_replaces_and_waits_on_exit(gate):
    outer, inner = jx.Stream(), jx.Stream()
    with outer:
        gate.hold(outer)
        with inner:
            event = jx.Event().record()
            was_done = event.done
            threading.Timer(0.02, gate.release).start()
        assert (was_done, event.done) == (False, True)


def test_a_stream_that_is_current_in_any_thread_refuses_to_close():
    stream = jx.Stream()
    with stream, ThreadPoolExecutor(1) as thread:
        with pytest.raises(jx.Error, match="current"):
            stream.close()
        with pytest.raises(jx.Error, match="current"):
            thread.submit(stream.close).result()
    stream.close()
    assert stream.closed


@pytest.mark.parametrize(
    "use",
    [
        lambda stream: stream.handle,
        lambda stream: stream.done,
        lambda stream: stream.synchronize(),
        lambda stream: stream.record(),
        lambda stream: stream.__enter__(),
        lambda stream: jx.Stream().wait(stream),
        lambda stream: jx.Event().record(stream),
        lambda stream: jx.device_pool().allocate(8, stream),
        lambda stream: jx.pinned_pool().allocate(8, stream),
        lambda stream: jx.PinnedBuffer(8).to_device(8, np.uint8, stream=stream),
    ],
)
def test_a_closed_stream_cannot_be_used(use):
    stream = jx.Stream()
    stream.close()
    stream.close()
    assert "closed" in repr(stream)
    with pytest.raises(jx.ClosedError, match="Stream"):
        use(stream)


@pytest.mark.parametrize(
    ("mistake", "kind", "words"),
    [
        (lambda: jx.Stream(99), ValueError, "no device 99"),
        (lambda: jx.Stream(-1), ValueError, "no device -1"),
        (lambda: jx.Stream("gpu"), TypeError, "jax.Device"),
        (lambda: jx.Stream(priority=0.5), TypeError, "priority"),
        (lambda: jx.Stream.from_handle(-1), ValueError, "handle"),
        (lambda: jx.Stream.from_handle(None), TypeError, "handle"),
        (lambda: jx.Stream().wait(3), TypeError, "Event or a Stream"),
        (lambda: jx.Event().record(0), TypeError, "from_handle"),
        (lambda: jx.Event().record().elapsed_ms(None), TypeError, "Event"),
        (lambda: jx.Event().elapsed_ms(jx.Event().record()), ValueError, "not recorded"),
        (lambda: jx.Event().record().elapsed_ms(jx.Event()), ValueError, "not recorded"),
        (lambda: jx.Event(timing=False).record().elapsed_ms(jx.Event()), ValueError, "timing="),
    ],
)
def test_a_mistake_with_a_stream_or_event_names_its_cause(mistake, kind, words):
    with pytest.raises(kind, match=words) as caught:
        mistake()
    assert isinstance(caught.value, jx.Error)


def test_events_of_two_devices_cannot_be_timed_or_swapped():
    if jax.local_device_count() < 2:
        pytest.skip("needs two GPUs")
    try:
        other = jx.Event(device=1).record()
    except jx.NoDeviceError:
        pytest.skip("needs two GPUs")
    with pytest.raises(ValueError, match="two devices"):
        jx.Event(device=0).record().elapsed_ms(other)
    with pytest.raises(ValueError, match="cuda:0"):
        other.record(jx.Stream(0))


@pytest.mark.parametrize("blocking", [False, True])
@pytest.mark.parametrize("timing", [False, True])
def test_an_event_is_done_once_the_work_before_it_is(gate, timing, blocking):
    stream, event = jx.Stream(), jx.Event(timing=timing, blocking=blocking)
    gate.hold(stream)
    assert event.record(stream) is event
    assert not event.done
    gate.release()
    assert event.synchronize() is event
    assert event.done


def test_events_default_to_the_stream_of_xla(gate):
    gate.hold(jx.Stream.xla())
    event = jx.Event().record()
    assert not event.done
    gate.release()
    assert event.synchronize().done


def test_elapsed_ms_waits_for_the_end(gate):
    stream = jx.Stream()
    start = stream.record()
    gate.hold(stream)
    end = stream.record()
    threading.Timer(0.02, gate.release).start()
    assert start.elapsed_ms(end) >= 0
    assert end.done


def test_a_closed_event_cannot_be_used():
    event = jx.Event().record()
    event.close()
    event.close()
    assert event.closed
    assert "closed" in repr(event)
    for use in (event.record, event.synchronize, lambda: event.handle, lambda: event.done):
        with pytest.raises(jx.ClosedError, match="Event"):
            use()
    with pytest.raises(jx.ClosedError):
        jx.Stream().wait(event)


@pytest.mark.real_driver
def test_jitted_work_runs_on_the_default_current_stream(gate):
    double = jax.jit(lambda x: x * 2)
    x = double(jnp.ones(8)).block_until_ready()
    double(x).block_until_ready()
    gate.hold(jx.Stream.current())
    y = double(x)
    assert not y.is_ready()
    gate.release()
    np.testing.assert_array_equal(y, 4)


def test_a_block_starts_after_the_stream_of_its_own_device(standin, gate):
    standin.set_patience(0)
    stream = jx.Stream(1)
    gate.hold(jx.Stream.xla(1))
    with stream:
        ran_early = stream.done
        gate.release()
    assert not ran_early


def test_a_generator_may_leave_its_block_in_another_thread():
    stream = jx.Stream()

    def suspended():
        with stream:
            yield

    generator = suspended()
    with ThreadPoolExecutor(1) as thread:
        thread.submit(next, generator).result()
        generator.close()
        assert thread.submit(jx.Stream.current).result() is jx.Stream.xla()
    stream.close()
    assert stream.closed


def test_a_borrowed_stream_lives_while_it_is_used_whatever_else_is_borrowed():
    class Foreign:
        def __init__(self):
            self.stream = jx.Stream()
            self.cuda_stream = self.stream.handle

    owner = Foreign()
    alive, borrowed = weakref.ref(owner), jx.Stream.from_handle(owner)
    assert jx.Stream.from_handle(owner) is borrowed
    del owner
    jx.Stream.from_handle(Foreign())
    buffer = jx.device_pool().allocate(8, borrowed)
    del borrowed
    jx.Stream.from_handle(Foreign())
    assert alive() is not None
    buffer.close()
    jx.device_pool().free_all_blocks()
    jx.Stream.from_handle(Foreign())
    assert alive() is None
