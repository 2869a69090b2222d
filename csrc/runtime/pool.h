// The caching allocator for device and pinned memory.
//
// Device memory is cached per stream, so reuse needs no event: stream order keeps it safe. A block
// that other work may still touch is parked behind fences, and rejoins its cache when they pass.
#pragma once

#include <cstdint>
#include <limits>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "runtime/arena.h"
#include "runtime/stream.h"

namespace jx {

class Block;
using BlockPtr = std::shared_ptr<Block>;

class Pool {
 public:
  static constexpr size_t kUnit = 512;
  static constexpr size_t kNoLimit = std::numeric_limits<size_t>::max();

  struct Statistics {
    size_t used_bytes = 0;
    size_t free_bytes = 0;
    size_t free_blocks = 0;
    size_t peak_bytes = 0;
    size_t limit = kNoLimit;        // on used and free bytes together
    size_t cache_limit = kNoLimit;  // on free bytes
    bool enabled = true;
  };

  // Pools live as long as the process, since a block may be freed at any time.
  static Pool& device(int ordinal);
  static Pool& pinned();

  // For use on `stream`, which must be of this pool's device.
  BlockPtr allocate_device(size_t bytes, const StreamPtr& stream);
  // Ready for the host at once. `flags` are cuMemHostAlloc's; `ordinal` is any usable GPU.
  BlockPtr allocate_pinned(size_t bytes, unsigned flags, int ordinal);

  // Returns wholly free segments to the driver: those of one stream, or with null all.
  void free_all_blocks(const Stream* stream);

  Statistics statistics();
  bool set_enabled(bool enabled);  // Returns the previous state.
  void set_limit(size_t bytes);
  void set_cache_limit(size_t bytes);
  void reset_peak();

  bool is_pinned() const { return is_pinned_; }

 private:
  friend class Block;

  // The free memory of one stream, or of one set of pinned flags.
  struct Cache {
    Arena arena;
    StreamPtr stream;
    size_t chunks_out = 0;  // in use or parked
  };
  struct Parked {
    Cache* cache;
    Chunk* chunk;
    std::vector<Fence> fences;
  };
  struct Request {
    size_t bytes;
    uint64_t key;
    const StreamPtr& stream;
    unsigned flags;
    int ordinal;
  };

  explicit Pool(bool is_pinned) : is_pinned_(is_pinned) {}

  BlockPtr allocate(Request request);
  void release(Cache* cache, Chunk* chunk, std::vector<Fence> fences);

  // These call the driver, without the lock.
  char* grow(const Request& request, bool pooled);
  char* try_to_grow(const Request& request, bool pooled);
  void free_segments(const std::vector<Segment>& segments);
  [[noreturn]] void throw_out_of_memory(size_t bytes, bool pooled);

  // These need the lock.
  Cache& cache_for(const Request& request);
  Chunk* take(Cache& cache, size_t bytes);
  void put(Cache& cache, Chunk* chunk);
  void note_used(Cache& cache, size_t bytes);
  void unpark();
  bool adopt_abandoned(Cache& heir);
  void remove_segments(Cache& cache, size_t bytes, std::vector<Segment>& removed);
  std::vector<Segment> remove_excess();

  const bool is_pinned_;
  std::mutex mutex_;
  Statistics statistics_;
  size_t growing_bytes_ = 0;  // promised to requests that are at the driver
  int ordinal_ = 0;           // a GPU whose context can free the segments
  std::map<uint64_t, Cache> caches_;
  std::vector<Parked> parked_;
};

// Memory from a pool. It goes back when the last pointer to it is gone.
class Block {
 public:
  Block(Pool& pool, Pool::Cache* cache, Chunk* chunk, StreamPtr home);
  ~Block();
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;

  char* address() const { return chunk_->address; }
  // Device memory only: the stream it was allocated for.
  const StreamPtr& home() const { return home_; }

  // Device memory: call before queuing work that uses the block, so that it follows the last use.
  // Call again afterwards: another thread may have come between, and later uses must follow both.
  void use_on(const StreamPtr& stream);
  // Work that cannot be tracked may use the block on `stream`, up to the moment it is freed.
  void share_with(const StreamPtr& stream);
  StreamPtr last_stream();

  // Pinned memory: the end of the last work that uses it, or null.
  Fence fence();
  void set_fence(Fence fence);
  // Waits until the host may touch it.
  void synchronize();

 private:
  Pool& pool_;
  Pool::Cache* const cache_;  // null if the pool was disabled
  Chunk* const chunk_;
  const StreamPtr home_;

  std::mutex turn_mutex_;  // held while the block passes from one stream to another
  std::mutex mutex_;
  StreamPtr last_;  // null while that is home_
  std::vector<StreamPtr> sharers_;
  Fence fence_;
};

}  // namespace jx
