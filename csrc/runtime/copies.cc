#include "runtime/copies.h"

#if defined(__SSE2__)
#include <emmintrin.h>
#endif

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <vector>

#include "driver/context.h"
#include "runtime/helpers.h"
#include "runtime/pool.h"

namespace jx {
namespace {

// Pageable memory goes through pinned chunks: two a thread, so that one fills while one is on the
// link. One thread's memcpy is several times slower than the link.
constexpr size_t kChunkBytes = size_t{2} << 20;
constexpr size_t kMaxThreads = 12;
// Threads share the filling of a lone chunk, in slices so small that a late one still finds work.
constexpr size_t kSliceBytes = size_t{64} << 10;
constexpr size_t kSlicesPerThread = 4;

size_t thread_count(size_t bytes, size_t bytes_per_thread) {
  return std::min(bytes / bytes_per_thread, kMaxThreads);
}

// The GPU reads memory up to twice as fast as it reads what is still in a core's cache.
void copy_past_cache(char* to, const char* from, size_t bytes) {
#if defined(__SSE2__)
  constexpr size_t kLine = 64, kPage = 4096;
  if (bytes >= kPage) {
    size_t done = -reinterpret_cast<uintptr_t>(to) % kLine;
    std::memcpy(to, from, done);
    for (; bytes - done >= kLine; done += kLine) {
      const auto* source = reinterpret_cast<const __m128i*>(from + done);
      auto* line = reinterpret_cast<__m128i*>(to + done);
      for (int i = 0; i < 4; ++i) _mm_stream_si128(line + i, _mm_loadu_si128(source + i));
    }
    _mm_sfence();
    to += done, from += done, bytes -= done;
  }
#endif
  std::memcpy(to, from, bytes);
}

struct Piece {
  size_t offset;
  size_t bytes;
};

// Copies laid end to end, so that one piece may hold many small ones, or part of a large one.
class Transfer {
 public:
  void add(const Copy& copy) {
    if (copy.bytes == 0) return;
    ends_.push_back(bytes() + copy.bytes);
    copies_.push_back(copy);
  }

  size_t bytes() const { return ends_.empty() ? 0 : ends_.back(); }

  // Calls `visit` with each copy's part in the piece, and that part's offset from the piece's.
  template <typename Visit>
  void for_each_part(Piece piece, Visit visit) const {
    auto index = static_cast<size_t>(std::ranges::upper_bound(ends_, piece.offset) - ends_.begin());
    for (size_t offset = 0; offset < piece.bytes; ++index) {
      const Copy& copy = copies_[index];
      const size_t left = ends_[index] - (piece.offset + offset), skipped = copy.bytes - left;
      const Copy part{copy.to + skipped, copy.from + skipped, std::min(left, piece.bytes - offset)};
      visit(part, offset);
      offset += part.bytes;
    }
  }

  void read(Piece piece, char* staging) const {
    for_each_part(piece, [&](const Copy& part, size_t offset) {
      copy_past_cache(staging + offset, part.from, part.bytes);
    });
  }

  void write(Piece piece, const char* staging) const {
    for_each_part(piece, [&](const Copy& part, size_t offset) {
      std::memcpy(part.to, staging + offset, part.bytes);
    });
  }

 private:
  std::vector<Copy> copies_;
  std::vector<size_t> ends_;
};

// Hands out the pieces of one transfer to the threads that move them.
class Pieces {
 public:
  Pieces(size_t bytes, size_t piece_bytes) : bytes_(bytes), piece_bytes_(piece_bytes) {}

  std::optional<Piece> next() {
    const size_t offset = next_.fetch_add(piece_bytes_);
    if (offset >= bytes_) return std::nullopt;
    return Piece{offset, std::min(piece_bytes_, bytes_ - offset)};
  }

 private:
  const size_t bytes_;
  const size_t piece_bytes_;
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

 private:
  const size_t bytes_;
  const int ordinal_;
  std::array<BlockPtr, 2> chunks_;
};

// Runs `queue`, which queues copies to or from a chunk, and keeps the chunk until they are done.
template <typename Queue>
void queue_with(Block& chunk, const Stream& stream, Queue queue) {
  try {
    queue();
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

void upload_in_one_chunk(char* device, const Transfer& transfer, const Stream& stream) {
  const size_t bytes = transfer.bytes();
  const BlockPtr chunk = Pool::pinned().allocate_pinned(bytes, 0, stream.ordinal());
  Pieces slices(bytes, kSliceBytes);
  run_with_helpers(thread_count(bytes, kSlicesPerThread * kSliceBytes), [&] {
    while (const auto slice = slices.next()) {
      transfer.read(*slice, chunk->address() + slice->offset);
    }
  });
  queue_with(*chunk, stream, [&] { copy_async(device, chunk->address(), bytes, stream); });
}

void upload_in_chunks(char* device, const Transfer& transfer, const Stream& stream) {
  const Fence earlier_work = fence_after(stream);
  Pieces pieces(transfer.bytes(), kChunkBytes);
  run_with_helpers(thread_count(transfer.bytes(), kChunkBytes), [&] {
    ScopedContext scope(stream.context());
    Chunks chunks(transfer.bytes(), stream.ordinal());
    for (size_t turn = 0; const auto piece = pieces.next(); ++turn) {
      Block& chunk = chunks.for_turn(turn);
      chunk.synchronize();
      transfer.read(*piece, chunk.address());
      queue_with(chunk, stream, [&] {
        copy_async(device + piece->offset, chunk.address(), piece->bytes, stream);
      });
    }
  });
  // The last chunks keep the link busy while the caller prepares its next transfer. The one before
  // must end, or transfers queued faster than the link would pin ever more chunks.
  earlier_work->synchronize();
}

void download_in_chunks(const Transfer& transfer, const Stream& stream) {
  Pieces pieces(transfer.bytes(), kChunkBytes);
  run_with_helpers(thread_count(transfer.bytes(), kChunkBytes), [&] {
    ScopedContext scope(stream.context());
    Chunks chunks(transfer.bytes(), stream.ordinal());
    std::optional<Piece> arriving;
    for (size_t turn = 0; turn == 0 || arriving; ++turn) {
      const auto piece = pieces.next();
      if (piece) {
        Block& chunk = chunks.for_turn(turn);
        queue_with(chunk, stream, [&] {
          transfer.for_each_part(*piece, [&](const Copy& part, size_t offset) {
            copy_async(chunk.address() + offset, part.from, part.bytes, stream);
          });
        });
      }
      if (arriving) {
        Block& chunk = chunks.for_turn(turn - 1);
        chunk.synchronize();
        transfer.write(*arriving, chunk.address());
      }
      arriving = piece;
    }
  });
}

}  // namespace

void copy_async(void* to, const void* from, size_t bytes, const Stream& stream) {
  Blocking blocking;
  ScopedContext scope(stream.context());
  check(driver().MemcpyAsync(reinterpret_cast<CUdeviceptr>(to), reinterpret_cast<CUdeviceptr>(from),
                             bytes, stream.handle()),
        "queuing a copy");
}

void upload(char* device, std::span<const std::span<const char>> sources, const Stream& stream) {
  Blocking blocking;
  ScopedContext scope(stream.context());
  Transfer transfer;
  for (const auto& source : sources) {
    transfer.add({device + transfer.bytes(), source.data(), source.size()});
  }
  const size_t bytes = transfer.bytes();
  if (sources.size() == 1 && bytes >= kChunkBytes && can_copy_directly(sources[0].data(), bytes)) {
    copy_async(device, sources[0].data(), bytes, stream);
    stream.synchronize();
  } else if (bytes > kChunkBytes) {
    upload_in_chunks(device, transfer, stream);
  } else if (bytes > 0) {
    upload_in_one_chunk(device, transfer, stream);
  }
}

void download(std::span<const Copy> copies, const Stream& stream) {
  Blocking blocking;
  ScopedContext scope(stream.context());
  try {
    Transfer staged;
    for (const Copy& copy : copies) {
      if (copy.bytes > 0 && can_copy_directly(copy.to, copy.bytes)) {
        copy_async(copy.to, copy.from, copy.bytes, stream);
      } else {
        staged.add(copy);
      }
    }
    download_in_chunks(staged, stream);
  } catch (const std::exception&) {
    // The caller may now free both ends of the copies that were queued.
    stream.synchronize();
    throw;
  }
  stream.synchronize();
}

std::optional<int> device_holding(const void* address) {
  const Place place = place_of(address);
  return place.memory_type == CU_MEMORYTYPE_DEVICE ? std::optional(place.ordinal) : std::nullopt;
}

bool is_pinned(const void* address) { return place_of(address).memory_type == CU_MEMORYTYPE_HOST; }

}  // namespace jx
