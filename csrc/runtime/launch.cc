#include "runtime/launch.h"

#include <cstring>
#include <numeric>

#include "driver/context.h"

namespace jx {
namespace {

// Calls `use` with the plan's settings as the driver takes them.
template <typename Use>
CUresult with_config(const LaunchPlan& plan, CUstream stream, uint32_t members, Use use) {
  std::array<CUlaunchAttribute, 3> attributes{};
  unsigned count = 0;
  const auto add = [&](CUlaunchAttributeID id) -> CUlaunchAttributeValue& {
    attributes[count].id = id;
    return attributes[count++].value;
  };
  if (plan.cluster_blocks() != 0) {
    add(CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION).clusterDim = {plan.cluster[0], plan.cluster[1],
                                                             plan.cluster[2]};
  }
  if (plan.cooperative) add(CU_LAUNCH_ATTRIBUTE_COOPERATIVE).cooperative = 1;
  if (plan.pdl) {
    add(CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION)
        .programmaticStreamSerializationAllowed = 1;
  }
  const CUlaunchConfig config{
      plan.grid[0] * members, plan.grid[1],      plan.grid[2], plan.block[0],     plan.block[1],
      plan.block[2],          plan.shared_bytes, stream,       attributes.data(), count};
  return use(config);
}

CUresult launch_with_attributes(const LaunchPlan& plan, CUfunction function, CUstream stream,
                                void** params, uint32_t members) {
  const CUresult result = with_config(plan, stream, members, [&](const CUlaunchConfig& config) {
    return driver().LaunchKernelEx(&config, function, params, nullptr);
  });
  if (result == CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE) check_cooperative_grid(plan, function);
  return result;
}

}  // namespace

void check_cooperative_grid(const LaunchPlan& plan, CUfunction function) {
  const auto threads = static_cast<int>(plan.block[0] * plan.block[1] * plan.block[2]);
  int each = 0;
  CUcontext context = nullptr;
  check(driver().OccupancyMaxActiveBlocksPerMultiprocessor(&each, function, threads,
                                                           plan.shared_bytes),
        "computing occupancy");
  check(driver().CtxGetCurrent(&context), "reading the current context");
  const int most =
      each * device_attribute(ordinal_of(context), CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  const uint64_t blocks = uint64_t{plan.grid[0]} * plan.grid[1] * plan.grid[2];
  if (blocks > static_cast<uint64_t>(most)) {
    throw LaunchError(
        "a cooperative grid must fit on the GPU at once, which for this block is at most " +
        std::to_string(most) + " blocks; got " + std::to_string(blocks) + ".");
  }
}

int active_clusters(const LaunchPlan& plan, CUfunction function) {
  int count = 0;
  const auto ask = [&](const CUlaunchConfig& config) {
    return driver().OccupancyMaxActiveClusters(&count, function, &config);
  };
  check(with_config(plan, nullptr, 1, ask), "counting the clusters that fit at once");
  return count;
}

void LaunchPlan::validate() const {
  if (std::accumulate(param_sizes.begin(), param_sizes.end(), size_t{0}) != params.size()) {
    throw LaunchError("the parameter sizes do not add up to the parameter bytes");
  }
  for (const Pointer& pointer : pointers) {
    if (pointer.offset + sizeof(void*) > params.size()) {
      throw LaunchError("a pointer lies outside the parameter bytes");
    }
  }
  for (const TensorMap& map : tensor_maps) {
    if (map.offset + sizeof(CUtensorMap) > params.size()) {
      throw LaunchError("a tensor map lies outside the parameter bytes");
    }
  }
  for (uint32_t bit : cleared_bits) {
    if (bit / 8 >= params.size()) throw LaunchError("a bit lies outside the parameter bytes");
  }
}

std::span<void*> fill_params(const LaunchPlan& plan, std::span<void* const> buffers) {
  // Reused, so that a launch allocates only while a thread's largest kernel grows.
  thread_local std::string bytes;
  thread_local std::vector<void*> params;

  bytes = plan.params;
  for (const auto& [offset, buffer, addend] : plan.pointers) {
    if (buffer >= buffers.size()) throw LaunchError("a pointer names a buffer that was not given");
    const uintptr_t address = address_plus(buffers[buffer], addend);
    std::memcpy(bytes.data() + offset, &address, sizeof(address));
  }
  for (const TensorMap& map : plan.tensor_maps) {
    if (map.buffer >= buffers.size()) throw LaunchError("a tensor map's buffer was not given");
    const uintptr_t address = address_plus(buffers[map.buffer], map.addend);
    const CUtensorMap encoded = map.encode(reinterpret_cast<void*>(address));
    std::memcpy(bytes.data() + map.offset, &encoded, sizeof(encoded));
  }
  for (uint32_t bit : plan.cleared_bits) bytes[bit / 8] &= static_cast<char>(~(1 << bit % 8));
  // One pointer per parameter leaves their layout to the driver, which knows the kernel's ABI.
  params.clear();
  char* next = bytes.data();
  for (uint32_t size : plan.param_sizes) {
    params.push_back(next);
    next += size;
  }
  return params;
}

void launch(const LaunchPlan& plan, CUfunction function, CUstream stream,
            std::span<void* const> buffers, uint32_t members) {
  const std::span<void*> params = fill_params(plan, buffers);
  if (plan.cluster_blocks() != 0 || plan.cooperative || plan.pdl) {
    check(launch_with_attributes(plan, function, stream, params.data(), members), "the launch");
    return;
  }
  check(driver().LaunchKernel(function, plan.grid[0] * members, plan.grid[1], plan.grid[2],
                              plan.block[0], plan.block[1], plan.block[2], plan.shared_bytes,
                              stream, params.data(), nullptr),
        "the launch");
}

}  // namespace jx
