import array
import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxcuda_ext as jx

SIZE = 4096
OLD, NEW = np.random.default_rng(0).bytes(SIZE), np.random.default_rng(1).bytes(SIZE)


def on_device(data):
    return jax.device_put(np.frombuffer(data, np.uint8).copy()).block_until_ready()


def contents(device_buffer, stream=None):
    return jx.PinnedBuffer(device_buffer.nbytes).copy_from(device_buffer, stream=stream).read()


def release_soon(gate):
    threading.Timer(0.02, gate.release).start()


@pytest.fixture
def stream():
    return jx.Stream()


@pytest.fixture
def target(stream):
    buffer = jx.device_pool().allocate(SIZE, stream)
    jx.PinnedBuffer.from_bytes(bytes(SIZE)).copy_to(buffer, stream=stream, wait=True)
    return buffer


@pytest.mark.parametrize("flags", [{}, {"write_combined": True}, {"mapped": True}])
def test_bytes_survive_a_round_trip_with_any_flags(flags):
    with jx.PinnedBuffer(SIZE, **flags) as buffer:
        assert buffer.nbytes == SIZE
        assert contents(buffer.write(OLD).to_device(SIZE, np.uint8)) == OLD
        assert all(name in repr(buffer) for name in [str(SIZE), *flags])
    assert buffer.closed


def test_read_and_write_work_at_an_offset():
    buffer = jx.PinnedBuffer.from_bytes(b"0123456789")
    assert buffer.write(b"abc", offset=7).write(b"", offset=10) is buffer
    assert buffer.read() == b"0123456abc"
    assert (buffer.read(2, 6), buffer.read(offset=8), buffer.read(0, 10)) == (b"6a", b"bc", b"")


@pytest.mark.parametrize(
    "data",
    [
        bytearray(b"abc"),
        memoryview(b"abcdef")[::2],
        array.array("i", [1, 2]),
        np.arange(6.0).reshape(2, 3).T,
        np.ones(3, jnp.bfloat16),
        np.float32(2),
    ],
)
def test_from_bytes_takes_any_buffer_in_row_major_order(data):
    expected = data.tobytes() if hasattr(data, "tobytes") else bytes(data)
    assert jx.PinnedBuffer.from_bytes(data).read() == expected


def test_views_share_the_memory():
    buffer = jx.PinnedBuffer(24)
    buffer.numpy((2, 3), np.int32)[:] = [[1, 2, 3], [4, 5, 6]]
    memoryview(buffer)[:4] = bytes(4)
    assert buffer.numpy(dtype=np.int32).tolist() == [0, 2, 3, 4, 5, 6]
    assert bytes(buffer) == buffer.read()


@pytest.mark.parametrize("take_view", [memoryview, lambda buffer: buffer.numpy()[1:]])
def test_close_refuses_while_a_view_is_alive(take_view):
    buffer = jx.PinnedBuffer.from_bytes(OLD)
    view = take_view(buffer)
    with pytest.raises(BufferError, match="view"):
        buffer.close()
    assert buffer.read() == OLD
    del view
    buffer.close()
    assert buffer.closed


def test_a_view_keeps_the_memory_alive():
    view = jx.PinnedBuffer.from_bytes(OLD).numpy()
    jx.PinnedBuffer.from_bytes(NEW)
    jx.pinned_pool().free_all_blocks()
    assert view.tobytes() == OLD


@pytest.mark.parametrize(
    "use",
    [
        lambda buffer: buffer.handle,
        lambda buffer: buffer.read(),
        lambda buffer: buffer.write(b"a"),
        lambda buffer: buffer.numpy(),
        lambda buffer: buffer.to_device(SIZE, np.uint8),
        lambda buffer: buffer.copy_from(on_device(OLD)),
        lambda buffer: buffer.copy_to(jx.device_pool().allocate(SIZE)),
        memoryview,
    ],
)
def test_a_closed_buffer_cannot_be_used(use):
    buffer = jx.PinnedBuffer(SIZE)
    buffer.close()
    buffer.close()
    assert "closed" in repr(buffer)
    with pytest.raises(jx.ClosedError):
        use(buffer)


@pytest.mark.parametrize(
    ("mistake", "kind", "words"),
    [
        (lambda _: jx.PinnedBuffer(0), ValueError, "at least 1"),
        (lambda _: jx.PinnedBuffer(2**70), ValueError, "at most"),
        (lambda _: jx.PinnedBuffer(8.0), TypeError, "integer"),
        (lambda _: jx.PinnedBuffer.from_bytes(b""), ValueError, "at least 1"),
        (lambda b: b.read(9), ValueError, "past the end"),
        (lambda b: b.read(offset=9), ValueError, "past the end"),
        (lambda b: b.read(-1), ValueError, "length"),
        (lambda b: b.write(b"ab", 7), ValueError, "past the end"),
        (lambda b: b.write(b"a", -1), ValueError, "offset"),
        (lambda b: b.write("text"), TypeError, "bytes"),
        (lambda b: b.numpy(3, np.int32), ValueError, "12 bytes"),
        (lambda b: b.numpy(1, object), TypeError, "dtype"),
        (lambda b: b.to_device(3, np.int32), ValueError, "12 bytes"),
        (lambda b: b.to_device(1, np.float64), TypeError, "jax_enable_x64"),
        (lambda b: b.to_device(8, np.uint8, stream=0), TypeError, "from_handle"),
        (lambda b: b.copy_from(on_device(bytes(9))), ValueError, "9 bytes"),
        (lambda b: b.copy_from(np.zeros(8, np.uint8)), TypeError, "device memory"),
        (lambda b: b.copy_to(on_device(bytes(8))), TypeError, "read-only"),
        (lambda b: b.copy_to(jx.device_pool().allocate(9)), ValueError, "9 bytes"),
    ],
)
def test_a_mistake_names_its_cause_and_changes_nothing(mistake, kind, words):
    buffer = jx.PinnedBuffer.from_bytes(b"01234567")
    with pytest.raises(kind, match=words) as caught:
        mistake(buffer)
    assert isinstance(caught.value, jx.Error)
    assert buffer.read() == b"01234567"


@pytest.mark.parametrize("dtype", [np.float32, np.int16, jnp.bfloat16, jnp.float8_e5m2])
def test_to_device_makes_an_array_of_that_shape_and_dtype(dtype, stream):
    values = np.arange(6).astype(dtype).reshape(2, 3)
    result = jx.PinnedBuffer.from_bytes(values).to_device((2, 3), dtype, stream=stream)
    assert (result.shape, result.dtype) == ((2, 3), dtype)
    assert np.asarray(result).tobytes() == contents(result) == values.tobytes()


@pytest.mark.parametrize(
    "disturb",
    [
        lambda buffer: buffer.write(NEW),
        lambda buffer: buffer.numpy().fill(0),
        lambda buffer: np.frombuffer(buffer, np.uint8).fill(0),
        lambda buffer: buffer.close(),
    ],
)
def test_nothing_disturbs_a_copy_in_flight(gate, stream, target, disturb):
    buffer = jx.PinnedBuffer.from_bytes(OLD)
    gate.hold(stream)
    assert buffer.copy_to(target, stream=stream) is buffer
    assert not stream.done
    release_soon(gate)
    disturb(buffer)
    assert stream.done
    assert contents(target) == OLD


def test_read_waits_for_a_copy_in_flight(gate, stream, target):
    buffer = jx.PinnedBuffer.from_bytes(OLD)
    gate.hold(stream)
    assert buffer.copy_from(target, stream=stream) is buffer
    release_soon(gate)
    assert buffer.read() == bytes(SIZE)


def test_the_next_copy_waits_even_on_another_stream(gate, stream, target):
    buffer, other, source = jx.PinnedBuffer.from_bytes(OLD), jx.Stream(), on_device(NEW)
    assert contents(source, other) == NEW
    gate.hold(stream)
    buffer.copy_to(target, stream=stream)
    release_soon(gate)
    assert buffer.copy_from(source, stream=other).read() == NEW
    assert contents(target) == OLD


def test_a_buffer_dropped_mid_copy_is_not_reused_early(gate, stream, target):
    buffer = jx.PinnedBuffer.from_bytes(OLD)
    gate.hold(stream)
    buffer.copy_to(target, stream=stream)
    release_soon(gate)
    del buffer
    others = [jx.PinnedBuffer.from_bytes(NEW) for _ in range(8)]
    assert contents(target) == OLD
    assert others[0].read() == NEW


@pytest.mark.parametrize("on_xla", [False, True])
def test_a_copy_in_flight_keeps_its_array_alive(gate, stream, on_xla):
    stream = jx.Stream.xla() if on_xla else stream
    buffer, source = jx.PinnedBuffer(SIZE), on_device(OLD)
    assert contents(source, stream) == OLD
    gate.hold(stream)
    buffer.copy_from(source, stream=stream)
    release_soon(gate)
    del source
    others = [on_device(NEW) for _ in range(4)]
    assert buffer.read() == OLD
    assert contents(others[0]) == NEW


@pytest.mark.parametrize(("has_view", "wait"), [(True, None), (False, True)])
def test_a_live_view_or_wait_makes_a_copy_finish_first(gate, stream, target, has_view, wait):
    buffer = jx.PinnedBuffer.from_bytes(OLD)
    _view = buffer.numpy() if has_view else None
    gate.hold(stream)
    release_soon(gate)
    buffer.copy_from(target, stream=stream, wait=wait)
    assert stream.done


def test_wait_false_stays_asynchronous_with_a_live_view(gate, stream, target):
    buffer = jx.PinnedBuffer.from_bytes(OLD)
    view = buffer.numpy()
    gate.hold(stream)
    buffer.copy_from(target, stream=stream, wait=False)
    assert view.tobytes() == OLD
    gate.release()
    assert buffer.synchronize() is buffer
    assert not view.any()


@pytest.mark.real_driver
@pytest.mark.parametrize("on_xla", [False, True])
def test_an_array_may_be_donated_mid_copy(gate, stream, on_xla):
    stream = jx.Stream.xla() if on_xla else stream
    invert = jax.jit(lambda x: ~x, donate_argnums=0)
    buffer, source = jx.PinnedBuffer(SIZE), on_device(OLD)
    invert(on_device(OLD)).block_until_ready()
    assert contents(on_device(OLD), stream) == OLD
    gate.hold(stream)
    buffer.copy_from(source, stream=stream)
    release_soon(gate)
    result = invert(source)
    assert buffer.read() == OLD
    assert (~np.asarray(result)).tobytes() == OLD


@pytest.mark.real_driver
def test_jitted_work_waits_for_the_copy_that_makes_its_input(gate, stream):
    invert, buffer = jax.jit(lambda x: ~x), jx.PinnedBuffer.from_bytes(NEW)
    invert(buffer.to_device(SIZE, np.uint8, stream=stream)).block_until_ready()
    buffer.write(OLD)
    gate.hold(stream)
    release_soon(gate)
    result = invert(buffer.to_device(SIZE, np.uint8, stream=stream))
    assert (~np.asarray(result)).tobytes() == OLD
