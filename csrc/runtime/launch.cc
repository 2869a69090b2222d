#include "runtime/launch.h"

#include <cstring>
#include <numeric>

namespace jx {

void LaunchPlan::validate() const {
  if (std::accumulate(param_sizes.begin(), param_sizes.end(), size_t{0}) != params.size()) {
    throw LaunchError("the parameter sizes do not add up to the parameter bytes");
  }
  for (const Pointer& pointer : pointers) {
    if (pointer.offset + sizeof(void*) > params.size()) {
      throw LaunchError("a pointer lies outside the parameter bytes");
    }
  }
}

void launch(const LaunchPlan& plan, CUfunction function, CUstream stream,
            std::span<void* const> buffers, uint32_t members) {
  // Reused, so that a launch allocates only while a thread's largest kernel grows.
  thread_local std::string bytes;
  thread_local std::vector<void*> params;

  bytes = plan.params;
  for (const auto& [offset, buffer] : plan.pointers) {
    if (buffer >= buffers.size()) throw LaunchError("a pointer names a buffer that was not given");
    std::memcpy(bytes.data() + offset, &buffers[buffer], sizeof(void*));
  }
  // One pointer per parameter leaves their layout to the driver, which knows the kernel's ABI.
  params.clear();
  char* next = bytes.data();
  for (uint32_t size : plan.param_sizes) {
    params.push_back(next);
    next += size;
  }
  check(driver().LaunchKernel(function, plan.grid[0] * members, plan.grid[1], plan.grid[2],
                              plan.block[0], plan.block[1], plan.block[2], plan.shared_bytes,
                              stream, params.data(), nullptr),
        "the launch");
}

}  // namespace jx
