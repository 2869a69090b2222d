#include "driver/api.h"

#include <dlfcn.h>

#include <cstdio>

namespace jx {
namespace {

constexpr char kLibrary[] = "libcuda.so.1";
constexpr char kUseSpawn[] =
    "CUDA cannot be used in a process forked after it started. Start workers with the 'spawn' "
    "method: multiprocessing.get_context(\"spawn\").";

const char* name_of(const Driver& api, CUresult result) {
  const char* name = nullptr;
  return api.GetErrorName(result, &name) == CUDA_SUCCESS ? name : "an unknown CUDA error";
}

std::string describe(const Driver& api, CUresult result) {
  std::string text = name_of(api, result);
  const char* words = nullptr;
  if (api.GetErrorString(result, &words) == CUDA_SUCCESS) text += std::string(" (") + words + ")";
  return text;
}

// Whether a kernel fault caused this result. The context then fails every later call with it.
bool is_fault(CUresult result) {
  // Older headers lack these names.
  constexpr int kContained = 226, kTensorMemoryLeak = 721;
  const int code = result;
  return result == CUDA_ERROR_ILLEGAL_ADDRESS || result == CUDA_ERROR_LAUNCH_TIMEOUT ||
         result == CUDA_ERROR_ASSERT || code == kContained || code == kTensorMemoryLeak ||
         (result >= CUDA_ERROR_HARDWARE_STACK_ERROR && result <= CUDA_ERROR_LAUNCH_FAILED) ||
         result == CUDA_ERROR_MPS_CLIENT_TERMINATED || result == CUDA_ERROR_EXTERNAL_DEVICE;
}

Driver open_driver() {
  void* library = dlopen(kLibrary, RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    throw NoDeviceError(std::string("no CUDA driver was found (") + dlerror() +
                        "). Install NVIDIA's driver, or run on a machine with a GPU.");
  }
  auto lookup =
      reinterpret_cast<PFN_cuGetProcAddress_v12000>(dlsym(library, "cuGetProcAddress_v2"));
  auto resolve = [&](const char* name, int version) {
    void* function = nullptr;
    if (lookup == nullptr ||
        lookup(name, &function, version, CU_GET_PROC_ADDRESS_LEGACY_STREAM, nullptr) !=
            CUDA_SUCCESS ||
        function == nullptr) {
      throw NoDeviceError(std::string("the CUDA driver lacks ") + name +
                          ". Update it to one that supports CUDA 12 or newer.");
    }
    return function;
  };

  Driver api;
#define JX_RESOLVE(name, version) \
  api.name = reinterpret_cast<PFN_cu##name##_v##version>(resolve("cu" #name, version));
  JX_DRIVER_FUNCTIONS(JX_RESOLVE)
#undef JX_RESOLVE

  if (CUresult result = api.Init(0); result != CUDA_SUCCESS) {
    // What the driver says when another library started it before a fork.
    if (result == CUDA_ERROR_NOT_INITIALIZED) throw NoDeviceError(kUseSpawn);
    throw NoDeviceError("the CUDA driver did not start: " + describe(api, result) +
                        ". Check nvidia-smi and CUDA_VISIBLE_DEVICES.");
  }
  watch_for_fork();
  return api;
}

}  // namespace

const Driver& driver() {
  if (is_forked_child()) [[unlikely]]
    throw NoDeviceError(kUseSpawn);
  static const Driver api = open_driver();
  return api;
}

bool driver_is_started() {
  void* library = dlopen(kLibrary, RTLD_NOW | RTLD_NOLOAD);
  if (library == nullptr) return false;
  auto count_devices =
      reinterpret_cast<PFN_cuDeviceGetCount_v2000>(dlsym(library, "cuDeviceGetCount"));
  int count = 0;
  const bool started = count_devices != nullptr && count_devices(&count) == CUDA_SUCCESS;
  dlclose(library);
  return started;
}

std::string driver_version() {
  int version = 0;
  check(driver().DriverGetVersion(&version), "reading the driver's version");
  return std::to_string(version / 1000) + "." + std::to_string(version % 1000 / 10);
}

std::string describe(CUresult result) { return describe(driver(), result); }

void throw_cuda_error(CUresult result, std::string_view action) {
  std::string message = std::string(action) + " failed: " + describe(result) + ".";
  if (is_fault(result)) {
    message +=
        " A kernel faulted, now or earlier, and this process can no longer use the GPU. To find it,"
        " set JAXCUDA_EXT_CHECKED=1 for a kernel under JAX, or run under compute-sanitizer.";
  }
  throw CudaError(message, static_cast<int>(result), name_of(driver(), result));
}

void warn(const std::exception& error) noexcept {
  // A driver that has shut down, or a faulted context, has nothing left to release.
  if (const auto* cuda = dynamic_cast<const CudaError*>(&error)) {
    const auto result = static_cast<CUresult>(cuda->code());
    if (result == CUDA_ERROR_DEINITIALIZED || is_fault(result)) return;
  }
  std::fprintf(stderr, "jaxcuda_ext: %s\n", error.what());
}

}  // namespace jx
