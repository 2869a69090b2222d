// Stands in for the few functions of the driver that host code reaches past the runtime.
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>

#include <cstring>

#include "process.h"

using namespace jx_host;

namespace {

// Libraries look up many more functions than they call, so a lookup never fails.
constexpr size_t kMaxMissing = 256;
std::string missing[kMaxMissing];

template <size_t kIndex>
void call_missing() {
  refuse(("calls " + missing[kIndex] + " of CUDA's driver. Use CUDA's runtime API").c_str());
}

template <size_t... kIndex>
void* missing_function(const char* name, std::index_sequence<kIndex...>) {
  static void (*const functions[])() = {call_missing<kIndex>...};
  size_t index = 0;
  while (index + 1 < kMaxMissing && !missing[index].empty() && missing[index] != name) ++index;
  missing[index] = name;
  return reinterpret_cast<void*>(functions[index]);
}

template <class Status>
void look_up(const char* name, void** function, Status* status) {
  *function = dlsym(RTLD_DEFAULT, name);
  if (!*function) *function = missing_function(name, std::make_index_sequence<kMaxMissing>());
  if (status) *status = Status();
}

template <class Number>
Value list_from(const Number* numbers, cuuint32_t count) {
  Value list = Value::of_list();
  for (cuuint32_t i = 0; i < count; ++i) list.add(Value::of_integer(numbers[i]));
  return list;
}

}  // namespace

JX_SUCCEEDS(cuInit)

extern "C" {

void* __real_dlopen(const char* path, int flags);

// What another library did to the GPU would not be recorded.
void* __wrap_dlopen(const char* path, int flags) {
  if (path && !std::strstr(path, "libcuda.so")) {
    refuse(("loads the library " + std::string(path) + ". Add its source to the module").c_str());
  }
  return __real_dlopen(nullptr, flags);
}

CUresult cuGetProcAddress(const char* name, void** function, int, cuuint64_t,
                          CUdriverProcAddressQueryResult* status) {
  look_up(name, function, status);
  return CUDA_SUCCESS;
}

cudaError_t cudaGetDriverEntryPoint(const char* name, void** function, unsigned long long,
                                    cudaDriverEntryPointQueryResult* status) {
  look_up(name, function, status);
  return cudaSuccess;
}

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned,
                                             unsigned long long,
                                             cudaDriverEntryPointQueryResult* status) {
  look_up(name, function, status);
  return cudaSuccess;
}

CUresult cuDriverGetVersion(int* version) { return CUresult(cudaDriverGetVersion(version)); }
CUresult cuCtxGetDevice(CUdevice* device) { return CUresult(cudaGetDevice(device)); }

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return CUresult(cudaSetDevice(*device = ordinal));
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  return CUresult(cudaDeviceGetAttribute(value, cudaDeviceAttr(attribute), device));
}

CUresult cuGetErrorName(CUresult error, const char** text) {
  *text = cudaGetErrorName(cudaError_t(error));
  return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char** text) { return cuGetErrorName(error, text); }

// The map is a placeholder. The real one is encoded at each launch, when the address is known.
CUresult cuTensorMapEncodeTiled(CUtensorMap* map, CUtensorMapDataType type, cuuint32_t rank,
                                void* start, const cuuint64_t* sizes, const cuuint64_t* strides,
                                const cuuint32_t* box, const cuuint32_t* element_strides,
                                CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
  if (rank < 1 || rank > 5) refuse("makes a tensor map that does not have 1 to 5 axes");
  if (interleave != CU_TENSOR_MAP_INTERLEAVE_NONE) refuse("makes an interleaved tensor map");
  bool is_valid = number_of(start) % 16 == 0;
  for (cuuint32_t axis = 0; axis < rank; ++axis) {
    is_valid &=
        sizes[axis] - 1 < 1ull << 32 && box[axis] - 1 < 256 && element_strides[axis] - 1 < 8;
    is_valid &= axis == 0 || (strides[axis - 1] % 16 == 0 && strides[axis - 1] < 1ull << 40);
  }
  if (!is_valid) {
    refuse(
        "makes a tensor map that the driver would reject. Its address and strides must be "
        "multiples "
        "of 16 bytes, no axis may be empty, and a box has 1 to 256 elements along each");
  }
  ask(list_of("encode_map",
              {Value::of_address(start), integers("", {type, swizzle, promotion, fill}),
               list_from(sizes, rank), list_from(strides, rank - 1), list_from(box, rank),
               list_from(element_strides, rank)}))
      .copy_bytes_to(map, sizeof *map);
  return CUDA_SUCCESS;
}

CUresult cuTensorMapReplaceAddress(CUtensorMap* map, void* start) {
  std::memcpy(map, &start, sizeof start);
  return CUDA_SUCCESS;
}
}
