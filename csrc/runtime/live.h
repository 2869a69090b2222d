// How many driver resources this library holds, for finding leaks.
#pragma once

#include <atomic>
#include <cstdint>

namespace jx {

struct LiveCounts {
  std::atomic<int64_t> streams, events, modules, allocations;
};

inline LiveCounts live{};

}  // namespace jx
