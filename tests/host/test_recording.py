"""Host code sees a CUDA runtime that behaves, and what cannot be recorded is refused by name."""

import resource

import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import jaxcuda_ext as jx
from jaxcuda_ext._host import HostCall, LaunchStep, Place, typical_hardware
from jaxcuda_ext._plan import describe

pytestmark = pytest.mark.slow

SOURCE = """
#include <cuda.h>
#include <dlfcn.h>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <ctime>
#include <random>
#include <stdexcept>

__global__ void put(int* out, int value) { out[threadIdx.x] = value; }
__global__ void add(int* out, const int* x) { out[threadIdx.x] += x[threadIdx.x]; }

void every_launch(int* out) {
  int one = 1, *second = out + 1, *third = out + 2;
  void *first_arguments[] = {&out, &one}, *second_arguments[] = {&second, &one};
  cudaLaunchKernel((void*)put, 1, 1, first_arguments, 0, nullptr);
  cudaLaunchCooperativeKernel((void*)put, 1, 1, second_arguments);
  cudaLaunchAttribute early = {cudaLaunchAttributeProgrammaticStreamSerialization};
  cudaLaunchConfig_t configuration = {1, 1, 0, nullptr, &early, 1};
  cudaLaunchKernelEx(&configuration, put, third, 3);
  put<<<0, 1>>>(out, 9);
}
void on_two_streams(int* out) {
  cudaStream_t stream; cudaEvent_t start, stop; int* work; float elapsed;
  cudaStreamCreate(&stream), cudaEventCreate(&start), cudaEventCreate(&stop);
  cudaMallocAsync(&work, 16, stream);
  put<<<1, 4, 0, stream>>>(work, 5);
  cudaEventRecord(stop, stream), cudaStreamWaitEvent(0, stop);
  cudaMemsetAsync(out, 0, 16);
  add<<<1, 4>>>(out, work);
  cudaFreeAsync(work, 0), cudaDeviceSynchronize(), cudaEventElapsedTime(&elapsed, start, stop);
  printf("took %f ms at %ld\\n", elapsed, (long)time(nullptr));
}
std::tuple<int, int, size_t, int, int> about_the_gpu() {
  cudaDeviceProp device; int count, blocks;
  cudaGetDeviceProperties(&device, 0);
  cudaDeviceGetAttribute(&count, cudaDevAttrMultiProcessorCount, 0);
  cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, put, 1024, 0);
  return {device.major, count - device.multiProcessorCount, device.sharedMemPerBlock,
          device.warpSize, device.maxThreadsPerMultiProcessor / 1024 - blocks};
}

std::tuple<int, int> clusters_and_multiprocessors(unsigned size, size_t shared_bytes) {
  cudaLaunchAttribute cluster{cudaLaunchAttributeClusterDimension};
  cluster.val.clusterDim = {size, 1, 1};
  const cudaLaunchConfig_t config{size, 32, shared_bytes, nullptr, &cluster, 1};
  int clusters, count;
  cudaFuncSetAttribute(put, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes);
  cudaOccupancyMaxActiveClusters(&clusters, put, &config);
  cudaDeviceGetAttribute(&count, cudaDevAttrMultiProcessorCount, 0);
  return {clusters, count};
}

int driver() { int version; cudaDriverGetVersion(&version); return version; }

struct Padded { char flag; int* out; short unset; const void* on_host; Padded() {} };
struct __attribute__((packed)) Packed { char value; int* out; };
__global__ void padded(Padded p) { *p.out = p.flag; }
__global__ void packed(Packed p) { *p.out = p.value; }
void odd_structs(int* out) {
  Padded p;
  memset(&p, time(nullptr), sizeof p);
  p.flag = 7, p.out = out, p.unset = 0, p.on_host = &p;
  padded<<<1, 1>>>(p);
  packed<<<1, 1>>>({8, out + 1});
}
template <class F> __global__ void apply(F f) { f(); }
void by_lambda(int* out, int n) { apply<<<1, 1>>>([=] __host__ __device__() { *out = n; }); }

__constant__ int table[4];
__global__ void look_up(int* out) { out[threadIdx.x] = table[threadIdx.x]; }
void sets_up_once(int* out) {
  static int* ones = [] { int* p; cudaMalloc(&p, 16); put<<<1, 4>>>(p, 1); return p; }();
  static bool is_set = false;
  const int values[] = {1, 2, 3, 4};
  if (!is_set) cudaMemcpyToSymbol(table, values, 16), is_set = true;
  look_up<<<1, 4>>>(out);
  add<<<1, 4>>>(out, ones);
}
static std::mt19937 unused_generator(std::random_device{}() + rand());
void seeded(int* out) { std::mt19937 generator; put<<<1, 4>>>(out, generator() % 10); }
void through_a_static(int* out) { static int* copy; copy = out; put<<<1, 4>>>(copy, 3); }
void checks_its_grid(int* out) {
  put<<<0, 1>>>(out, 9);
  const int error = cudaGetLastError();
  put<<<1, 4>>>(out, 10 * cudaGetLastError() + (error == cudaErrorInvalidConfiguration));
}
__global__ void validate(int* x) { if (*x) __trap(); }
void validates(int* out) { validate<<<1, 1>>>(out); }

cudaStream_t global_stream;
void makes_global_stream(int* out) {
  cudaStreamCreate(&global_stream);
  put<<<1, 4, 0, global_stream>>>(out, 4);
}
void uploads_rows(int* out) {
  const int rows[2][3] = {{1, 9, 9}, {2, 9, 9}};
  cudaMemcpy2D(out, 8, rows, 12, 4, 2, cudaMemcpyHostToDevice);
}
namespace sound { void broken(int* out) { put<<<1, 4>>>(out, 8); } }
MissingHandle handle;
void has_local_namesake(int* out) { int handle = 7; put<<<1, 4>>>(out, handle); }
void gives_up(int* out) { fprintf(stderr, "n must be even"); }
int only_loads(const int* x) { int* p; cudaMalloc(&p, 16); add<<<1, 4>>>(p, x); return 0; }

template <class T> struct Traits { static constexpr int k = 1; };
template <> struct Traits<float> { static constexpr int k = 2; MissingHandle handle; };
constexpr int kFromTraits = Traits<float>::k;
void needs_removed_specialisation(int* out) { put<<<1, 4>>>(out, kFromTraits); }

static int amount = 1;
int sets_host_variable(int* out) { amount = 2; return 0; }
int& setting() { static int value = 1; return value; }
int sets_singleton(int* out) { setting() = 2; return 0; }
int caches(int* out) { static int count = (cudaGetDeviceCount(&count), count); return count; }
__constant__ int gain = 1;
void sets_device_variable(int* out) { cudaMemcpyToSymbol(gain, out, 4); }
void reads_kept_memory(int* out) {
  static int* kept = [] { int* p; cudaMalloc(&p, 16); return p; }();
  add<<<1, 4>>>(out, kept);
}
void warms_up(int* out) { static int calls; put<<<1, 4>>>(out, ++calls > 100); }
void draws(int* out) { put<<<1, 4>>>(out, unused_generator() > 0); }
static int set_at_start;
struct Library { MissingHandle handle; Library() { set_at_start = 1; } };
static Library library;
void needs_removed_set_up(int* out) { put<<<1, 4>>>(out, set_at_start); }

void counts(int* out) { static int calls; put<<<1, 4>>>(out, ++calls); }
int returns_count(int* out) { static int calls; return ++calls; }
void uses_rand(int* out) { put<<<1, 4>>>(out, rand()); }
void uses_time(int* out) { put<<<1, 4>>>(out, time(nullptr)); }
void uses_chrono(int* out) {
  using namespace std::chrono;
  put<<<1, 4>>>(out, duration_cast<hours>(system_clock::now().time_since_epoch()).count());
}
void seeds_once(int* out) { static int seed = std::random_device()(); put<<<1, 4>>>(out, seed); }
void uses_address(int* out) { put<<<1, 4>>>(out, (uintptr_t)out % 1024); }
void passes_host_memory(int* out) { int x[4] = {}; add<<<1, 4>>>(out, x); }
void accumulates(int* out) {
  static int* total = [] { int* p; cudaMalloc(&p, 16); cudaMemset(p, 0, 16); return p; }();
  add<<<1, 4>>>(total, out);
  cudaMemcpy(out, total, 16, cudaMemcpyDeviceToDevice);
}
void keeps_first_argument(int* out) {
  static int* kept = nullptr;
  if (!kept) cudaMalloc(&kept, 16), cudaMemcpy(kept, out, 16, cudaMemcpyDefault);
  add<<<1, 4>>>(out, kept);
}
void keeps_pointer(int* out) { static int* first = out; put<<<1, 4>>>(first, 1); }
void clears_once(int* out) { static int once = cudaMemset(out, 0, 16); add<<<1, 4>>>(out, out); }
void swaps_buffers(int* out) {
  static int *a, *b;
  if (!a) cudaMalloc(&a, 16), cudaMalloc(&b, 16);
  cudaMemcpy(a, out, 16, cudaMemcpyDefault), cudaMemcpy(out, b, 16, cudaMemcpyDefault);
  std::swap(a, b);
}

void copies_back(int* out) { int x; cudaMemcpy(&x, out, 4, cudaMemcpyDeviceToHost); }  // A
void dereferences(int* out) { put<<<1, 4>>>(out, out[1]); }  // B
void overruns(int* out) { cudaMemset(out + 1000, 0, 4); }  // C
extern "C" int cublasSgemm_v2();
void calls_cublas(int* out) { cublasSgemm_v2(); }  // D
void elsewhere(int);
void calls_undefined(int* out) { elsewhere(1); }
void loads_library(int* out) { dlopen("libcublas.so", RTLD_NOW); }
void makes_graph(int* out) { cudaGraph_t graph; cudaGraphCreate(&graph, 0); }
void broken(int* out) { missing_function(out); }  // E
void calls_broken(int* out) { broken(out); }
int which(double) { return 1; }
int which(MissingType) { return 2; }  // J
void calls_removed_overload(int* out) { put<<<1, 4>>>(out, which(0)); }

void throws(int* out) { puts("so far"); throw std::runtime_error("bad size"); }  // F
void throws_number(int* out) { throw 3; }
void exits(int* out) { fprintf(stderr, "giving up\\n"); exit(3); }  // G
void crashes(int* out) { *(volatile int*)8 = 0; }  // H
void recurses(int* out) { recurses(out), cudaFree(out); }
void aborts(int* out) { abort(); }
void spins(int* out) { for (;;) puts("spinning"); }  // I
void launches_for_ever(int* out) { for (;;) cudaMemset(out, 0, 4); }
void allocates_too_much(int* out) { cudaMalloc(&out, -1); }

__global__ void takes_map(int n, const __grid_constant__ CUtensorMap map, const void** out) {
  asm volatile("" ::"l"(&map));
}
void encodes_map(float* x, bool sets_bits, int offset = 4) {
  decltype(&cuTensorMapEncodeTiled) encode;
  cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", (void**)&encode, 12000, 0);
  CUtensorMap map;
  const cuuint64_t sizes[] = {8, 2}, strides[] = {32};
  const cuuint32_t box[] = {4, 1}, steps[] = {1, 1};
  encode(&map, CU_TENSOR_MAP_DATA_TYPE_FLOAT32, 2, x + offset, sizes, strides, box, steps,
         {}, {}, {}, {});
  ((uint64_t*)&map)[1] &= ~(1ull << 21);
  ((uint64_t*)&map)[9] |= sets_bits;
  takes_map<<<1, 1>>>(0, map, nullptr);
}
"""
module = jx.Module.from_source(SOURCE, options=["--extended-lambda"])
zeros = np.zeros(4, np.int32)


def run(name, *args):
    return module.function(name)(jx.InOut(zeros), *args)


def line(mark):
    return rf"<source>:{SOURCE[: SOURCE.index(f'// {mark}')].count(chr(10)) + 1}\b"


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("every_launch", [1, 1, 3, 0]),
        ("on_two_streams", [5, 5, 5, 5]),
        ("odd_structs", [7, 8, 0, 0]),
        ("sets_up_once", [2, 3, 4, 5]),
        ("seeded", [2, 2, 2, 2]),
        ("through_a_static", [3, 3, 3, 3]),
        ("makes_global_stream", [4, 4, 4, 4]),
        ("uploads_rows", [1, 0, 2, 0]),
        ("sound::broken", [8, 8, 8, 8]),
        ("has_local_namesake", [7, 7, 7, 7]),
        ("checks_its_grid", [1, 1, 1, 1]),
    ],
)
def test_what_a_function_asks_of_the_gpu_is_done_on_every_call(name, expected):
    for _ in range(2):
        assert_array_equal(run(name), expected)


def test_a_kernel_that_only_checks_is_kept():
    assert_array_equal(run("validates"), zeros)
    assert jax.make_jaxpr(lambda: run("validates"))().effects


def test_a_call_that_leaves_nothing_in_its_outputs_is_refused():
    gives_up = module.function("gives_up")
    with pytest.raises(jx.Error, match=r"without writing parameter 0.*\nn must be even"):
        gives_up(jx.Out(zeros))
    assert_array_equal(gives_up(jx.Out(zeros, fill=1)), [1, 1, 1, 1])
    with pytest.raises(jx.Error, match="uses the GPU and returns no array"):
        module.function("only_loads")(zeros)


def test_a_query_may_cache_its_answer():
    assert module.function("caches")(None) == 1


def test_a_lambda_is_passed_with_what_it_captured():
    assert_array_equal(run("by_lambda", 4), [4, 0, 0, 0])


def test_questions_about_the_gpu_get_consistent_answers():
    major = int(module._code.settle()[0][3:-1])
    assert module.function("about_the_gpu")() == (major, 0, 48 << 10, 32, 0)


def test_only_a_gpu_says_how_many_clusters_fit():
    ask, (arch, gpu) = module.function("clusters_and_multiprocessors"), module._code.settle()
    if not gpu:
        with pytest.raises(jx.Error, match=r"how many clusters fit.*machine that has a GPU"):
            ask(2, 0)
    elif int(arch[3:-1]) < 9:
        pytest.skip("needs clusters")
    else:
        # A block with all the shared memory has a multiprocessor to itself.
        for size in (1, 2, 4):
            clusters, count = ask(size, gpu.max_shared_bytes)
            assert 0.75 * count < size * clusters <= count
        assert ask(2, 0)[0] > count


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("counts", "hidden state: .* the launch of put differed"),
        ("returns_count", "hidden state: it returned something else"),
        ("uses_rand", r"calls rand\(\), whose numbers would be frozen.*jax.random"),
        ("warms_up", "changes the static variable warms_up::calls on every call"),
        ("draws", "changes the static variable unused_generator"),
        ("sets_host_variable", "only sets amount, which other functions would not see"),
        ("sets_singleton", "only sets setting::value"),
        ("sets_device_variable", "sets the variable gain, which this call does not use"),
        ("reads_kept_memory", "keeps an allocation of 16 bytes, and reads it though nothing"),
        ("needs_removed_specialisation", "does not compile"),
        ("needs_removed_set_up", "does not compile"),
        ("validate", "is a kernel.*module.kernel"),
        ("uses_time", "does not repeat itself: the launch of put.*the time"),
        ("uses_chrono", "does not repeat itself"),
        ("seeds_once", "calls std::random_device"),
        ("uses_address", "does not repeat itself.*the value of an address"),
        ("passes_host_memory", "does not repeat itself.*only device pointers"),
        ("accumulates", "sets an allocation of 16 bytes once, and then may change it"),
        ("keeps_first_argument", r"uses parameter 0 \(int\* out\) for a copy on its first call"),
        ("keeps_pointer", "hidden state"),
        ("clears_once", "for a fill on its first call alone"),
        ("swaps_buffers", "hidden state"),
        ("copies_back", f"{line('A')}.*copies device data to the host.*output array"),
        ("dereferences", f"{line('B')}.*reads or writes device memory from the host"),
        ("overruns", f"{line('C')}.*which is in no array"),
        ("calls_cublas", f"{line('D')}.*calls cublasSgemm_v2.*jnp.matmul"),
        ("calls_undefined", r"calls elsewhere\(int\), which is not defined.*from_files"),
        ("loads_library", "loads the library libcublas.so"),
        ("makes_graph", "calls cudaGraphCreate"),
        ("broken", f"does not compile.*\n{line('E')}.*missing_function"),
        ("calls_broken", f"needs broken, which does not compile.*{line('E')}.*missing_function"),
        ("calls_removed_overload", f"does not compile.*\n{line('J')}"),
        ("throws", f"{line('F')}.* failed: bad size. Its output:\nso far$"),
        ("throws_number", "failed: int"),
        ("exits", rf"{line('G')}.* called exit\(3\). Its output:\ngiving up$"),
        ("crashes", f"{line('H')}.* crashed: Segmentation fault"),
        ("recurses", "crashed: Segmentation fault"),
        ("aborts", "crashed: Aborted"),
        ("launches_for_ever", "makes over 50,000 calls.*fori_loop"),
        ("allocates_too_much", "allocates 18446744073709551615 bytes"),
    ],
)
def test_what_cannot_be_recorded_is_refused_by_name(name, message):
    with pytest.raises(jx.Error, match=f"Function {name}.*{message}"):
        run(name)


def test_endless_recursion_is_stopped_even_with_no_limit_on_the_stack():
    before = resource.getrlimit(resource.RLIMIT_STACK)
    resource.setrlimit(resource.RLIMIT_STACK, (before[1], before[1]))
    try:
        with pytest.raises(jx.Error, match="crashed: Segmentation fault"):
            run("recurses")
    finally:
        resource.setrlimit(resource.RLIMIT_STACK, before)


def test_an_endless_loop_is_stopped(monkeypatch):
    function = module.function("spins")
    monkeypatch.setenv("JAXCUDA_EXT_HOST_TIMEOUT", "2")
    with pytest.raises(jx.Error, match=r"(?s)did not return within 2 s.*\nspinning") as caught:
        function(jx.Out(zeros))
    assert len(str(caught.value)) < 5000
    monkeypatch.setenv("JAXCUDA_EXT_HOST_TIMEOUT", "soon")
    with pytest.raises(jx.Error, match="must be a number of seconds"):
        function(jx.Out(zeros))


def recording_of(name, *args, **hardware):
    arch = module._code.arch
    program, export = module._code.host.function(name, arch)
    call = HostCall(export, describe(args)[0], {}, None)
    return program.record(call, typical_hardware("sm_80")._replace(**hardware))


def test_the_driver_is_the_real_one_or_else_the_oldest_of_its_release():
    assert recording_of("driver").results[0] in (12000, 13000)
    assert recording_of("driver", driver_version=13020).results == (13020,)


def test_a_recording_is_the_same_whatever_lies_in_padding():
    assert recording_of("odd_structs", jx.Out(zeros)) == recording_of("odd_structs", jx.Out(zeros))


def test_a_tensor_map_is_recorded_with_the_bits_that_were_cleared():
    x = jax.numpy.zeros(20)
    (step,) = recording_of("encodes_map", x, False).steps
    assert isinstance(step, LaunchStep)
    ((field, encoded),) = step.tensor_maps
    assert field == (1, 0, 128)
    assert encoded == (Place(0, 16), (7, 0, 0, 0, 2, 8, 2, 0, 32, 4, 1, 1, 1), ((1, 1 << 21),))
    with pytest.raises(jx.Error, match="sets bits inside a tensor map"):
        recording_of("encodes_map", x, True)
    with pytest.raises(jx.Error, match="a tensor map that the driver would reject"):
        recording_of("encodes_map", x, False, 1)
