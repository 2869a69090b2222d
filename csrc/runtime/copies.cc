#include "runtime/copies.h"

#include <sched.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <future>
#include <vector>

#include "driver/context.h"
#include "runtime/pool.h"

namespace jx {
namespace {

// Pageable memory goes through pinned chunks: two a thread, so that one fills while one is on the
// link. One thread's memcpy is several times slower than the link.
constexpr size_t kChunkBytes = size_t{2} << 20;
constexpr size_t kMaxThreads = 8;

size_t thread_count(size_t bytes) {
  cpu_set_t allowed;
  const bool known = sched_getaffinity(0, sizeof(allowed), &allowed) == 0;
  const size_t cores = known ? static_cast<size_t>(CPU_COUNT(&allowed)) : kMaxThreads;
  return std::clamp(bytes / kChunkBytes, size_t{1}, std::min(cores, kMaxThreads));
}

// Hands out the pieces of one transfer to the threads that move them.
class Pieces {
 public:
  struct Piece {
    size_t offset;
    size_t bytes;
  };

  explicit Pieces(size_t bytes) : bytes_(bytes) {}

  std::optional<Piece> next() {
    const size_t offset = next_.fetch_add(kChunkBytes);
    if (offset >= bytes_) return std::nullopt;
    return Piece{offset, std::min(kChunkBytes, bytes_ - offset)};
  }

 private:
  const size_t bytes_;
  std::atomic<size_t> next_{0};
};

// One thread's two chunks, each allocated when first used.
class Chunks {
 public:
  Chunks(size_t transfer_bytes, int ordinal)
      : bytes_(std::min(transfer_bytes, kChunkBytes)), ordinal_(ordinal) {}

  Block& for_turn(size_t turn) {
    BlockPtr& chunk = chunks_[turn % chunks_.size()];
    if (!chunk) chunk = Pool::pinned().allocate_pinned(bytes_, 0, ordinal_);
    return *chunk;
  }

  void synchronize() {
    for (const BlockPtr& chunk : chunks_) {
      if (chunk) chunk->synchronize();
    }
  }

 private:
  const size_t bytes_;
  const int ordinal_;
  std::array<BlockPtr, 2> chunks_;
};

template <typename Work>
void on_threads(size_t bytes, Work work) {
  // These futures join when destroyed, so no thread outlives a failure.
  std::vector<std::future<void>> helpers;
  const size_t threads = bytes < 2 * kChunkBytes ? 1 : thread_count(bytes);
  for (size_t i = 1; i < threads; ++i) {
    helpers.push_back(std::async(std::launch::async | std::launch::deferred, work));
  }
  work();
  for (auto& helper : helpers) helper.get();
}

// Queues a copy to or from a chunk, and keeps the chunk from reuse until that is done.
void copy_with(Block& chunk, void* to, const void* from, size_t bytes, const Stream& stream) {
  copy_async(to, from, bytes, stream);
  try {
    chunk.set_fence(fence_after(stream));
  } catch (const CudaError&) {
    stream.synchronize();
    throw;
  }
}

struct Place {
  unsigned memory_type = 0;
  int ordinal = 0;
};

Place place_of(const void* address) {
  Place place;
  std::array attributes{CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
  std::array<void*, 2> values{&place.memory_type, &place.ordinal};
  // Unlike its singular sibling, this call succeeds for ordinary host memory.
  check(driver().PointerGetAttributes(attributes.size(), attributes.data(), values.data(),
                                      reinterpret_cast<CUdeviceptr>(address)),
        "identifying a pointer");
  return place;
}

bool can_copy_directly(const char* host, size_t bytes) {
  return is_pinned(host) && is_pinned(host + bytes - 1);
}

}  // namespace

void copy_async(void* to, const void* from, size_t bytes, const Stream& stream) {
  Blocking blocking;
  ScopedContext scope(stream.context());
  check(driver().MemcpyAsync(reinterpret_cast<CUdeviceptr>(to), reinterpret_cast<CUdeviceptr>(from),
                             bytes, stream.handle()),
        "queuing a copy");
}

void upload(char* device, const char* host, size_t bytes, const Stream& stream) {
  Blocking blocking;
  ScopedContext scope(stream.context());
  if (bytes >= kChunkBytes && can_copy_directly(host, bytes)) {
    copy_async(device, host, bytes, stream);
    stream.synchronize();
    return;
  }
  Pieces pieces(bytes);
  on_threads(bytes, [&] {
    ScopedContext thread_scope(stream.context());
    Chunks chunks(bytes, stream.ordinal());
    for (size_t turn = 0; auto piece = pieces.next(); ++turn) {
      Block& chunk = chunks.for_turn(turn);
      chunk.synchronize();
      std::memcpy(chunk.address(), host + piece->offset, piece->bytes);
      copy_with(chunk, device + piece->offset, chunk.address(), piece->bytes, stream);
    }
    // Without this, transfers queued faster than the link would pin ever more chunks.
    if (bytes > kChunkBytes) chunks.synchronize();
  });
}

void download(char* host, const char* device, size_t bytes, const Stream& stream) {
  Blocking blocking;
  ScopedContext scope(stream.context());
  if (can_copy_directly(host, bytes)) {
    copy_async(host, device, bytes, stream);
    stream.synchronize();
    return;
  }
  Pieces pieces(bytes);
  on_threads(bytes, [&] {
    ScopedContext thread_scope(stream.context());
    Chunks chunks(bytes, stream.ordinal());
    std::optional<Pieces::Piece> arriving;
    for (size_t turn = 0; turn == 0 || arriving; ++turn) {
      const auto piece = pieces.next();
      if (piece) {
        Block& chunk = chunks.for_turn(turn);
        copy_with(chunk, chunk.address(), device + piece->offset, piece->bytes, stream);
      }
      if (arriving) {
        Block& chunk = chunks.for_turn(turn - 1);
        chunk.synchronize();
        std::memcpy(host + arriving->offset, chunk.address(), arriving->bytes);
      }
      arriving = piece;
    }
  });
}

std::optional<int> device_holding(const void* address) {
  const Place place = place_of(address);
  return place.memory_type == CU_MEMORYTYPE_DEVICE ? std::optional(place.ordinal) : std::nullopt;
}

bool is_pinned(const void* address) { return place_of(address).memory_type == CU_MEMORYTYPE_HOST; }

}  // namespace jx
