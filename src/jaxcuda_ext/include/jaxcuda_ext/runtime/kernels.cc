// Stands in for CUDA's launches, and for its questions about kernels.
#include <cuda_occupancy.h>
#include <cuda_runtime_api.h>

#include <map>

#include "process.h"

using namespace jx_host;

namespace {

constexpr int kDefaultSharedBytes = 48 << 10;

struct Kernel {
  int file;
  const char* symbol;
  const size_t* sizes;  // of its parameters, and then 0
  void (*const* write_masks)(void*);
  int max_dynamic_shared = -1;
};

std::map<const void*, Kernel>& kernels() {
  static std::map<const void*, Kernel> by_stub;
  return by_stub;
}

Kernel& kernel_at(const void* stub) {
  const auto found = kernels().find(stub);
  if (found == kernels().end()) refuse("uses a kernel that was not compiled for the device");
  return found->second;
}

Value naming(const char* request, const Kernel& kernel) {
  return integers(request, {kernel.file}).add(Value::of_text(kernel.symbol));
}

Value extent(dim3 size) { return integers("", {size.x, size.y, size.z}); }

struct Configuration {
  dim3 grid, block;
  size_t shared_bytes;
  Value cluster;
  bool is_cooperative = false;
};

// One launch may be made while another's arguments are evaluated.
thread_local std::vector<Configuration> pushed;

Value with_settings(Value request, const Configuration& settings) {
  return request.add(extent(settings.grid))
      .add(extent(settings.block))
      .add(Value::of_integer(settings.shared_bytes))
      .add(settings.cluster)
      .add(Value::of_bool(settings.is_cooperative));
}

cudaError_t launch(const void* stub, const Configuration& settings, void** arguments) {
  const Kernel& kernel = kernel_at(stub);
  // An empty array often gives an empty grid, and code that does not check for errors goes on.
  if (!settings.grid.x || !settings.grid.y || !settings.grid.z) {
    return cudaError_t(last_error = cudaErrorInvalidConfiguration);
  }
  Value parameters = Value::of_list();
  for (size_t i = 0; kernel.sizes[i]; ++i) {
    std::vector<unsigned char> bytes(kernel.sizes[i]);
    kernel.write_masks[i](bytes.data());
    const auto* given = static_cast<const unsigned char*>(arguments[i]);
    for (size_t at = 0; at < bytes.size(); ++at) bytes[at] &= given[at];
    parameters.add(Value::of_bytes(bytes.data(), bytes.size()));
  }
  tell(with_settings(naming("launch", kernel).add(parameters), settings));
  return cudaSuccess;
}

void apply(const cudaLaunchAttribute& attribute, Configuration& settings) {
  switch (attribute.id) {
    case cudaLaunchAttributeCooperative:
      settings.is_cooperative = attribute.val.cooperative;
      break;
    case cudaLaunchAttributeClusterDimension: {
      const auto& size = attribute.val.clusterDim;
      settings.cluster = extent({size.x, size.y, size.z});
      break;
    }
    // A launch that does without these gives the same results.
    case cudaLaunchAttributeIgnore:
    case cudaLaunchAttributeAccessPolicyWindow:
    case cudaLaunchAttributeSynchronizationPolicy:
    case cudaLaunchAttributeClusterSchedulingPolicyPreference:
    case cudaLaunchAttributeProgrammaticStreamSerialization:
    case cudaLaunchAttributeProgrammaticEvent:
    case cudaLaunchAttributePriority:
    case cudaLaunchAttributeMemSyncDomainMap:
    case cudaLaunchAttributeMemSyncDomain:
    case cudaLaunchAttributePreferredClusterDimension:
    case cudaLaunchAttributeLaunchCompletionEvent:
    case cudaLaunchAttributePreferredSharedMemoryCarveout:
      break;
    default:
      refuse(("sets launch attribute " + std::to_string(attribute.id) + ". Leave it out").c_str());
  }
}

Configuration configuration_of(const cudaLaunchConfig_t& given) {
  Configuration settings = {given.gridDim, given.blockDim, given.dynamicSmemBytes};
  for (unsigned i = 0; i < given.numAttrs; ++i) apply(given.attrs[i], settings);
  return settings;
}

}  // namespace

JX_SUCCEEDS(__cudaRegisterFatBinaryEnd)
JX_SUCCEEDS(__cudaUnregisterFatBinary)
JX_SUCCEEDS(cudaFuncSetCacheConfig)
JX_SUCCEEDS(cudaFuncSetSharedMemConfig)

extern "C" {

// What nvcc takes for the fatbin is the number of the file.
void** __cudaRegisterFatBinary(void* file) { return static_cast<void**>(file); }

void __jx_register_kernel(void** file, const void* stub, const char* symbol, const size_t* sizes,
                          void (*const* write_masks)(void*)) {
  kernels().emplace(stub, Kernel{*reinterpret_cast<int*>(file), symbol, sizes, write_masks});
}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes, cudaStream_t) {
  pushed.push_back({grid, block, shared_bytes});
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared_bytes,
                                       void* stream) {
  if (pushed.empty()) refuse("is a kernel, which nothing launches. Use module.kernel");
  *grid = pushed.back().grid;
  *block = pushed.back().block;
  *shared_bytes = pushed.back().shared_bytes;
  *static_cast<cudaStream_t*>(stream) = nullptr;
  pushed.pop_back();
  return cudaSuccess;
}

cudaError_t cudaGetKernel(cudaKernel_t* kernel, const void* stub) {
  *kernel = static_cast<cudaKernel_t>(const_cast<void*>(stub));
  return cudaSuccess;
}

cudaError_t __cudaGetKernel(cudaKernel_t* kernel, const void* stub) {
  return cudaGetKernel(kernel, stub);
}

cudaError_t cudaLaunchKernel(const void* stub, dim3 grid, dim3 block, void** arguments,
                             size_t shared_bytes, cudaStream_t) {
  return launch(stub, {grid, block, shared_bytes}, arguments);
}

cudaError_t __cudaLaunchKernel(cudaKernel_t stub, dim3 grid, dim3 block, void** arguments,
                               size_t shared_bytes, cudaStream_t) {
  return launch(stub, {grid, block, shared_bytes}, arguments);
}

cudaError_t cudaLaunchCooperativeKernel(const void* stub, dim3 grid, dim3 block, void** arguments,
                                        size_t shared_bytes, cudaStream_t) {
  return launch(stub, {grid, block, shared_bytes, {}, true}, arguments);
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* given, const void* stub,
                                void** arguments) {
  return launch(stub, configuration_of(*given), arguments);
}

cudaError_t cudaFuncSetAttribute(const void* stub, cudaFuncAttribute attribute, int value) {
  if (attribute == cudaFuncAttributeMaxDynamicSharedMemorySize) {
    kernel_at(stub).max_dynamic_shared = value;
  } else if (attribute == cudaFuncAttributeRequiredClusterWidth ||
             attribute == cudaFuncAttributeRequiredClusterHeight ||
             attribute == cudaFuncAttributeRequiredClusterDepth) {
    refuse("sets a cluster's size with cudaFuncSetAttribute. Give it to cudaLaunchKernelEx");
  }
  return cudaSuccess;
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* stub) {
  const Kernel& kernel = kernel_at(stub);
  const Value facts = ask(naming("describe_kernel", kernel));
  *attributes = {};
  attributes->ptxVersion = attributes->binaryVersion = facts[0].integer;
  attributes->maxThreadsPerBlock = facts[1].integer;
  attributes->numRegs = facts[2].integer;
  attributes->sharedSizeBytes = facts[3].integer;
  attributes->localSizeBytes = facts[4].integer;
  attributes->requiredClusterWidth = facts[5].integer;
  attributes->requiredClusterHeight = facts[6].integer;
  attributes->requiredClusterDepth = facts[7].integer;
  attributes->preferredShmemCarveout = cudaSharedmemCarveoutDefault;
  attributes->maxDynamicSharedSizeBytes = kernel.max_dynamic_shared >= 0
                                              ? kernel.max_dynamic_shared
                                              : kDefaultSharedBytes - facts[3].integer;
  return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const void* stub,
                                                          int threads, size_t shared_bytes) {
  cudaDeviceProp device;
  cudaFuncAttributes function;
  cudaGetDeviceProperties(&device, 0);
  cudaFuncGetAttributes(&function, stub);
  const cudaOccDeviceProp limits(device);
  const cudaOccFuncAttributes needs(function);
  const cudaOccDeviceState state;
  cudaOccResult result;
  if (cudaOccMaxActiveBlocksPerMultiprocessor(&result, &limits, &needs, &state, threads,
                                              shared_bytes) != CUDA_OCC_SUCCESS) {
    refuse(("asks for the occupancy of blocks of " + std::to_string(threads) +
            " threads, which CUDA's calculator cannot give for this GPU")
               .c_str());
  }
  *blocks = result.activeBlocksPerMultiprocessor;
  return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, const void* stub,
                                                                   int threads, size_t shared_bytes,
                                                                   unsigned) {
  return cudaOccupancyMaxActiveBlocksPerMultiprocessor(blocks, stub, threads, shared_bytes);
}

cudaError_t cudaOccupancyMaxActiveClusters(int* clusters, const void* stub,
                                           const cudaLaunchConfig_t* given) {
  const Value request = naming("active_clusters", kernel_at(stub));
  *clusters = ask(with_settings(request, configuration_of(*given))).integer;
  return cudaSuccess;
}
}
