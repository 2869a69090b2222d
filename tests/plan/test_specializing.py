"""A specialised kernel gives the bits of the untouched one, or is not used."""

import logging
import pickle
import random
import re
from unittest import mock

import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import jaxcuda_ext as jx
from jaxcuda_ext._jax import batched
from jaxcuda_ext._plan import specialized

from support.kernels import plan_of

pytestmark = pytest.mark.slow

module = jx.Module.from_source("""
struct Shape { short rows; bool flip; int columns; };

__global__ void gather(const float* x, float* y, Shape shape, float gain, int seed) {
  int i = threadIdx.x, j = shape.flip ? i % shape.columns * shape.rows + i / shape.columns : i;
  y[i] = gain * x[j] + seed;
}
__global__ void loads(const volatile int* a, const int* b, const int* c, int* both, int* out) {
  int i = threadIdx.x;
  out[i] = a[i] + __ldcv(b + i) + c[i] + both[i];
}
__global__ void shift(const float* x, float* y, int n) {
  for (int i = 1; i < n; ++i) y[i] = x[i - 1];
}
__global__ void root(const float* x, float* y, int n) { *y = x[n] * rsqrtf(n); }
__global__ void norm(const float* x, float* y, int n) {
  float sum = 0;
  for (int i = 0; i < n; ++i) sum += x[i] * x[i];
  *y = rsqrtf(sum);
}
__global__ void by_step(const float* x, float* y, int n) {
  for (int i = 0; i < n; ++i) y[i] = x[i] * __sinf(i + 1.0f);
}
__global__ void fusible(const float* x, float* y, int n) {
  float product;
  asm("mul.f32 %0, %1, %1;" : "=f"(product) : "f"(x[0]));
  *y = n > 1 ? product + x[n] : product;
}
__global__ void masked(const float* x, float* y, int n) {
  *y = __int_as_float(__float_as_int(x[0] * x[1]) << (n - 7)) + x[n];
}
__global__ void halved(const float* x, float* y, int n) { *y = (n > 1 ? x[0] * x[n] : x[1]) / 2; }
__global__ void quadrupled(const float* x, float* y, int n) {
  float product = x[0] * x[n];
  *y = n > 1 ? product * 4 : product;
}
template <typename T> __global__ void scaled(const float* x, float* y, int n) {
  y[0] = T(x[0]) * T(x[n]) * T(n);
}
__global__ void divides(const float* x, float* y, int n) {
  if (x[0] > 100) *y = x[threadIdx.x / n];
}
__global__ void bounded(const float* x, float* y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = x[i];
}
void offset(const float* x, float* y, int start) { bounded<<<1, 4>>>(x + start, y, 4); }
void twice(const float* x, float* y, int n) {
  float* middle;
  cudaMalloc(&middle, n * sizeof(float));
  cudaMemset(middle, 0, n * sizeof(float));
  shift<<<1, 1>>>(x, middle, n);
  shift<<<1, 1>>>(middle, y, n);
}
""")
X = np.arange(1, 13, dtype=np.float32)
ONE = {"grid": 1, "block": 1}


@pytest.fixture
def planned():
    """The PTX of each kernel that was specialised, or None where it was not."""
    found = []

    def spy(plan, program):
        result = specialized(plan, program)
        if plan.specialize is not False:
            found.append(None if result is plan else result.kernel.ptx)
        return result

    with mock.patch.object(batched, "specialized", spy):
        yield found


def constants_in(ptx):
    return {int(number) for number in re.findall(r"mov\.b\d+\s+%\w+, (\d+);", ptx)}


def gather(x, columns=4, seed=77):
    kernel = module.kernel("gather", specialize=True)
    return kernel(x, jx.Out(x), (3, True, columns), 2.0, seed, grid=1, block=12)


def gathered(x, seed=77):
    return 2 * x.reshape(4, 3).T.ravel() + seed


def test_only_integers_that_steer_the_kernel_become_constants(planned):
    assert_array_equal(gather(X), gathered(X))
    assert_array_equal(gather(X, seed=78), gathered(X, 78))
    assert constants_in(planned[0]) >= {1, 3, 4}
    assert planned[0] == planned[1]


def test_only_plain_loads_of_inputs_become_read_only(planned):
    x, kernel = np.arange(4, dtype=np.int32), module.kernel("loads", specialize=True)
    assert_array_equal(kernel(x, x, x, jx.InOut(x), jx.Out(x), grid=1, block=4)[1], 4 * x)
    assert planned[0].count("ld.global.nc") == 1


def test_a_kernel_that_waits_by_itself_gains_no_read_only_load():
    """Such a load could move ahead of the wait, and read what is not yet written."""
    source = "__global__ void pick(const float* x, float* y, int n) { WAIT; *y = x[n]; }"

    def code(wait):
        module = jx.Module.from_source(source, defines={"WAIT": wait}, arch="sm_90")
        kernel = module.kernel("pick", specialize=True)
        plan = plan_of(lambda x: kernel(x, jx.Out(x), 7, **ONE), X)
        result = specialized(plan, None)
        assert result.kernel is not plan.kernel
        return result.kernel.ptx

    assert "ld.global.nc" in code("")
    assert "ld.global.nc" not in code("cudaGridDependencySynchronize()")


def test_a_bounds_test_goes_only_if_every_thread_passes_it(planned):
    bounded = module.kernel("bounded", specialize=True)
    for n in (12, 11):
        found = bounded(X, jx.Out(X, fill=0), n, grid=3, block=4)
        assert_array_equal(found, np.where(np.arange(X.size) < n, X, 0))
    assert ["@" in ptx for ptx in planned] == [False, True]


def test_only_pointers_known_to_be_aligned_are_masked(planned):
    offset = module.function("offset").with_options(specialize=True)
    for start in (4, 1):
        found = offset(X, jx.Out(X, fill=0), start)
        assert_array_equal(found[:4], X[start : start + 4])
    assert [ptx.count("and.b64") for ptx in planned] == [2, 1]


def test_with_a_traced_member_and_under_vmap(planned):
    batch = np.stack([X, -X])
    found = jax.vmap(gather)(batch, np.int32([4, 4]))
    assert_array_equal(found, [gathered(each) for each in batch])
    assert planned[0]


def test_one_array_passed_twice_is_two_arrays():
    shift = module.kernel("shift", specialize=True)
    found = jax.jit(lambda x: shift(x, jx.InOut(x), x.size, **ONE), donate_argnums=0)(X.copy())
    assert_array_equal(found, [1, *X[:-1]])


@pytest.mark.parametrize(
    ("name", "n", "reason"),
    [
        ("norm", 7, None),
        ("root", 7, "round the rsqrt.approx"),
        ("by_step", 7, "round the sin.approx"),
        ("fusible", 7, "round the mul.f32"),
        ("masked", 7, "round the mul.f32"),
        ("halved", 7, "round the mul.f32"),
        ("quadrupled", 7, "round the mul.f32"),
        ("divides", 0, "divide by zero"),
    ],
)
def test_a_kernel_whose_bits_might_change_is_left_alone(name, n, reason, planned, caplog):
    def call(**settings):
        return module.kernel(name, **settings)(X, jx.Out(X, fill=0), n, **ONE)

    with caplog.at_level(logging.DEBUG, "jaxcuda_ext"):
        assert_array_equal(call(specialize=True), call(specialize=False))
    assert (planned == [None]) == bool(reason)
    assert (reason or "is specialised") in caplog.text


@pytest.mark.parametrize("kind", ["float", "double"])
def test_a_factor_is_hidden_from_ptxas(kind, planned):
    """It would make one instruction of both products, and round a subnormal once, not twice."""
    x = np.float32([1.1e-22, 0, 0, 0, 1.3e-22])
    found = module.kernel(f"scaled<{kind}>", specialize=True)(x, jx.Out(1, x.dtype), 4, **ONE)
    a, b = x[::4].astype("float32" if kind == "float" else "float64")
    assert np.asarray(found).tobytes() == np.float32(a * b * 4).tobytes()
    assert planned[0].count("xor.b") == 1


def test_a_host_functions_kernels(caplog):
    twice = pickle.loads(pickle.dumps(module.function("twice").with_options(specialize=True)))
    with caplog.at_level(logging.DEBUG, "jaxcuda_ext"):
        assert_array_equal(twice(X, jx.Out(X, fill=0), X.size), [0, 0, *X[:-2]])
    assert caplog.text.count("shift is specialised") == 2


def test_a_pickle_keeps_the_setting(planned):
    shift = pickle.loads(pickle.dumps(module.kernel("shift", specialize=True)))
    shift(X, jx.Out(X), 5, **ONE)
    assert 5 in constants_in(planned[0])


def test_the_setting_is_checked():
    with pytest.raises(jx.Error, match="specialize is True, False or None; got 'yes'"):
        module.kernel("shift", specialize="yes")


INTEGERS = {"signed char": 8, "short": 16, "int": 32, "long long": 64}


def generated_kernel(name, chance):
    """Unsigned arithmetic, so that every value has a defined result."""
    leaves = ["a", "b", "s.c", "s.d", "i", "blockDim.x", "gridDim.x"]

    def expression(depth):
        if not depth:
            return f"U({chance.choice(leaves)})"
        left, right = expression(depth - 1), expression(chance.randrange(depth))
        forms = ["{} + {}", "{} * {}", "{} - {}", "{} / ({} | 1)", "{} % ({} | 1)", "{} ^ {}"]
        forms += ["{} >> ({} & 63)", "U((long long){} < (long long){})"]
        return f"({chance.choice(forms).format(left, right)})"

    a, b, c, d = kinds = chance.choices(list(INTEGERS), k=4)
    return (
        kinds,
        f"""
    struct {name}_members {{ {c} c; {d} d; }};
    __global__ void {name}(const unsigned* x, unsigned* y, {a} a, {b} b, {name}_members s) {{
      unsigned i = blockIdx.x * blockDim.x + threadIdx.x, sum = 0;
      for (int step = 0; step < int({expression(1)} % 5); ++step)
        sum = 3 * sum + x[({expression(3)} + step) % 24];
      y[i] = {expression(2)} & 2 ? sum : {expression(2)};
    }}""",
    )


def test_generated_kernels_give_the_same_bits_on_edge_values(planned):
    chance = random.Random(0)
    kernels = {f"k{i}": generated_kernel(f"k{i}", chance) for i in range(12)}
    sources = [source for _, source in kernels.values()]
    generated = jx.Module.from_source("using U = unsigned long long;" + "".join(sources))
    x = np.random.default_rng(0).integers(1 << 32, size=24, dtype=np.uint32)
    for name, (kinds, _) in [*kernels.items()] * 3:
        limits = [1 << INTEGERS[kind] - 1 for kind in kinds]
        a, b, *members = (chance.choice([0, 1, -1, -7, 12, n - 1, -n]) for n in limits)
        results = [
            generated.kernel(name, specialize=setting)(
                x, jx.Out(x), a, b, tuple(members), grid=3, block=8
            )
            for setting in (True, False)
        ]
        assert_array_equal(*results, err_msg=f"{name}{a, b, members}")
    assert all(planned)


@pytest.mark.parametrize("kind", ["s32", "u32", "s64", "u64"])
def test_division_by_a_constant_is_exact(kind, planned):
    bits, dtype = int(kind[1:]), np.dtype(f"{'i' if kind[0] == 's' else 'u'}{int(kind[1:]) // 8}")
    name = f"{'' if kind[0] == 's' else 'unsigned '}{'int' if bits == 32 else 'long'}"
    divide = jx.Module.from_source(
        f"using T = {name}; __global__ void divide(const T* x, T* q, T* r, T d) {{"
        "  q[threadIdx.x] = x[threadIdx.x] / d, r[threadIdx.x] = x[threadIdx.x] % d; }"
    ).kernel("divide", specialize=True)
    chance, (low, high) = random.Random(0), (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))
    divisors = [1, 2, 3, 7, 64, 641, high, high - 1, high // 2 + 2, chance.randint(1, high)]
    for d in divisors + ([-1, -2, -7, low, low + 1] if low else []):
        multiples = [0, d, -d, high // d * d, low // d * d, high, low, 1 << 31, 1 << 32]
        x = [each + step for each in multiples for step in (-1, 0, 1)]
        x += [chance.randint(low, high) >> chance.randrange(bits) for _ in range(200)]
        x = [each for each in x if low <= each <= high and (each, d) != (low, -1)]
        quotients = [abs(each) // abs(d) * (1 if (each < 0) == (d < 0) else -1) for each in x]
        with jax.enable_x64(True):
            given = np.array(x, dtype)
            q, r = divide(given, jx.Out(given), jx.Out(given), d, grid=1, block=len(x))
        assert q.tolist() == quotients
        assert r.tolist() == [each - d * whole for each, whole in zip(x, quotients, strict=True)]
    assert not any(re.search(r"\b(div|rem)\.", ptx) for ptx in planned[:4])


@pytest.mark.parametrize("top", [1 << 10, 1 << 30, 1 << 31, 1 << 32])
def test_so_is_the_shorter_division_of_a_bounded_number(top):
    """A multiplier that is too coarse goes wrong first just below the largest multiple."""
    divide = jx.Module.from_source(
        "__global__ void divide(unsigned* q, unsigned first, unsigned step, unsigned d) {"
        "  q[threadIdx.x] = (first - step * threadIdx.x) / d; }"
    ).kernel("divide", specialize=True)
    for d in (3, 7, 14, 641, 1001, 65535, 1000003):
        first = max(top // d * d - 1, 64)
        found = divide(jx.Out(64, np.uint32), np.uint32(first), 1, d, grid=1, block=64)
        assert found.tolist() == [(first - i) // d for i in range(64)]
