// Best-fit bookkeeping over segments of memory. Makes no CUDA call and takes no lock.
#pragma once

#include <cstddef>
#include <set>
#include <utility>
#include <vector>

namespace jx {

// A piece of one segment. Its neighbours are the pieces on either side, in the same segment.
struct Chunk {
  char* address;
  size_t bytes;
  Chunk* before = nullptr;
  Chunk* after = nullptr;
  bool is_free = false;
};

struct Segment {
  char* address;
  size_t bytes;
};

class Arena {
 public:
  Arena() = default;
  ~Arena();
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;

  // The smallest free chunk that fits, cut to size; or null.
  Chunk* take(size_t bytes);
  // Frees a chunk, merging it with its free neighbours.
  void put(Chunk* chunk);

  // A new segment, as one chunk in use.
  static Chunk* add(Segment segment) { return new Chunk{segment.address, segment.bytes}; }
  // Forgets wholly free segments, largest first, until they add up to `bytes`.
  std::vector<Segment> remove_free_segments(size_t bytes);

  size_t free_chunks() const { return free_.size(); }

 private:
  struct BySize {
    bool operator()(const Chunk* a, const Chunk* b) const {
      return std::pair(a->bytes, a->address) < std::pair(b->bytes, b->address);
    }
  };

  std::set<Chunk*, BySize> free_;
};

}  // namespace jx
