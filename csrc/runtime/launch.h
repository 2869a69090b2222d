// A launch plan, and the launch itself.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "driver/api.h"
#include "runtime/tensor_map.h"

namespace jx {

// Everything about a launch except the code and the buffers' addresses.
struct LaunchPlan {
  // The address of `buffer`, plus `addend` bytes, goes into `params` at `offset`.
  struct Pointer {
    uint32_t offset;
    uint32_t buffer;
    int64_t addend = 0;
  };

  std::array<uint32_t, 3> grid{};
  std::array<uint32_t, 3> block{};
  uint32_t shared_bytes = 0;
  std::string params;  // every parameter's bytes, back to back
  std::vector<uint32_t> param_sizes;
  std::vector<Pointer> pointers;
  std::vector<TensorMap> tensor_maps{};
  std::array<uint32_t, 3> cluster{};  // zeros for none
  bool cooperative = false;
  bool pdl = false;
  std::vector<uint32_t> cleared_bits{};  // positions in `params`, cleared once it is complete
  bool pdl_in_graphs = false;            // whether the cubin may start early as a graph's node

  uint32_t cluster_blocks() const { return cluster[0] * cluster[1] * cluster[2]; }

  // Throws LaunchError unless launch() would stay inside `params`.
  void validate() const;
};

// An end pointer may lie outside its buffer, so this does not use the arithmetic of pointers.
inline uintptr_t address_plus(const void* buffer, int64_t addend) {
  return reinterpret_cast<uintptr_t>(buffer) + static_cast<uintptr_t>(addend);
}

// Throws LaunchError unless the current context's GPU can run the whole grid at once.
void check_cooperative_grid(const LaunchPlan& plan, CUfunction function);

// How many of the plan's clusters that GPU can run at once.
int active_clusters(const LaunchPlan& plan, CUfunction function);

// Where each parameter's bytes are, with the buffers' addresses in them, until this thread's next
// call. A tensor map needs a current context.
std::span<void*> fill_params(const LaunchPlan& plan, std::span<void* const> buffers);

// Needs the function's context to be current. Safe during stream capture. `members` multiplies
// the grid along x, for a kernel that has been rewritten to run a batch.
void launch(const LaunchPlan& plan, CUfunction function, CUstream stream,
            std::span<void* const> buffers, uint32_t members = 1);

}  // namespace jx
