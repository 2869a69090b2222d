#include "runtime/pool.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <string>
#include <utility>

#include "driver/context.h"
#include "runtime/live.h"

namespace jx {
namespace {

// Pinned memory cannot be swapped, so an idle cache should not starve the machine.
size_t default_pinned_cache() {
  const auto pages = static_cast<size_t>(sysconf(_SC_PHYS_PAGES));
  return std::min(pages * static_cast<size_t>(sysconf(_SC_PAGESIZE)) / 8, size_t{8} << 30);
}

bool all_done(std::vector<Fence>& fences) {
  while (!fences.empty() && fences.back()->done()) fences.pop_back();
  return fences.empty();
}

}  // namespace

Pool& Pool::device(int ordinal) {
  primary_context(ordinal);  // Checks the ordinal.
  static const auto pools = [] {
    std::array<Pool*, kMaxDevices> made{};
    for (Pool*& pool : made) pool = new Pool(/*is_pinned=*/false);
    return made;
  }();
  return *pools[static_cast<size_t>(ordinal)];
}

Pool& Pool::pinned() {
  static Pool* pool = [] {
    auto* made = new Pool(/*is_pinned=*/true);
    made->statistics_.cache_limit = default_pinned_cache();
    return made;
  }();
  return *pool;
}

BlockPtr Pool::allocate_device(size_t bytes, const StreamPtr& stream) {
  return allocate({bytes, stream->id(), stream, 0, stream->ordinal()});
}

BlockPtr Pool::allocate_pinned(size_t bytes, unsigned flags, int ordinal) {
  return allocate({bytes, flags, nullptr, flags | CU_MEMHOSTALLOC_PORTABLE, ordinal});
}

BlockPtr Pool::allocate(Request request) {
  driver();  // A forked child must not take a lock that its parent's threads may have held.
  if (request.bytes == 0) throw ArgumentError("cannot allocate 0 bytes: ask for at least 1.");
  if (request.bytes > kNoLimit / 4) throw_out_of_memory(request.bytes, /*pooled=*/false);
  request.bytes = (request.bytes + kUnit - 1) / kUnit * kUnit;

  std::unique_lock lock(mutex_);
  ordinal_ = request.ordinal;
  const bool pooled = statistics_.enabled;
  if (pooled) {
    unpark();
    Cache& cache = cache_for(request);
    Chunk* chunk = take(cache, request.bytes);
    if (chunk == nullptr && adopt_abandoned(cache)) chunk = take(cache, request.bytes);
    if (chunk != nullptr) return std::make_shared<Block>(*this, &cache, chunk, request.stream);
  }
  lock.unlock();

  Chunk* chunk = Arena::add({grow(request, pooled), request.bytes});
  if (!pooled) return std::make_shared<Block>(*this, nullptr, chunk, request.stream);
  lock.lock();
  Cache& cache = cache_for(request);
  growing_bytes_ -= request.bytes;
  note_used(cache, request.bytes);
  return std::make_shared<Block>(*this, &cache, chunk, request.stream);
}

void Pool::release(Cache* cache, Chunk* chunk, std::vector<Fence> fences) {
  if (cache == nullptr) {
    const std::unique_ptr<Chunk> owner(chunk);
    for (const Fence& fence : fences) fence->synchronize();
    free_segments({{chunk->address, chunk->bytes}});
    return;
  }
  const bool is_idle = all_done(fences);
  std::unique_lock lock(mutex_);
  statistics_.used_bytes -= chunk->bytes;
  statistics_.free_bytes += chunk->bytes;
  if (is_idle) {
    put(*cache, chunk);
  } else {
    parked_.push_back({cache, chunk, std::move(fences)});
    ++statistics_.free_blocks;
  }
  const std::vector<Segment> excess = remove_excess();
  lock.unlock();
  free_segments(excess);
}

void Pool::free_all_blocks(const Stream* stream) {
  driver();
  const auto is_chosen = [&](const Cache& cache) {
    return stream == nullptr || !cache.stream || cache.stream->id() == stream->id();
  };
  std::vector<Fence> fences;
  {
    std::lock_guard lock(mutex_);
    for (const Parked& parked : parked_) {
      if (is_chosen(*parked.cache)) {
        fences.insert(fences.end(), parked.fences.begin(), parked.fences.end());
      }
    }
  }
  for (const Fence& fence : fences) fence->synchronize();

  std::vector<Segment> segments;
  {
    std::lock_guard lock(mutex_);
    unpark();
    for (auto& [key, cache] : caches_) {
      if (is_chosen(cache)) remove_segments(cache, kNoLimit, segments);
    }
    std::erase_if(caches_, [](const auto& entry) {
      return entry.second.chunks_out == 0 && entry.second.arena.free_chunks() == 0;
    });
  }
  free_segments(segments);
}

Pool::Statistics Pool::statistics() {
  driver();
  std::lock_guard lock(mutex_);
  return statistics_;
}

bool Pool::set_enabled(bool enabled) {
  driver();
  std::lock_guard lock(mutex_);
  return std::exchange(statistics_.enabled, enabled);
}

void Pool::set_limit(size_t bytes) {
  driver();
  std::lock_guard lock(mutex_);
  statistics_.limit = bytes;
}

void Pool::set_cache_limit(size_t bytes) {
  driver();
  std::unique_lock lock(mutex_);
  statistics_.cache_limit = bytes;
  const std::vector<Segment> excess = remove_excess();
  lock.unlock();
  free_segments(excess);
}

void Pool::reset_peak() {
  driver();
  std::lock_guard lock(mutex_);
  statistics_.peak_bytes = statistics_.used_bytes;
}

char* Pool::grow(const Request& request, bool pooled) {
  Blocking blocking;
  if (char* address = try_to_grow(request, pooled)) return address;
  free_all_blocks(nullptr);
  if (char* address = try_to_grow(request, pooled)) return address;
  throw_out_of_memory(request.bytes, pooled);
}

char* Pool::try_to_grow(const Request& request, bool pooled) {
  ScopedContext scope(primary_context(request.ordinal));
  const size_t promised = pooled ? request.bytes : 0;
  if (pooled) {
    std::lock_guard lock(mutex_);
    const size_t total = statistics_.used_bytes + statistics_.free_bytes + growing_bytes_;
    if (total + promised > statistics_.limit) return nullptr;
    growing_bytes_ += promised;
  }
  void* host = nullptr;
  CUdeviceptr device = 0;
  const CUresult result = is_pinned_ ? driver().MemHostAlloc(&host, request.bytes, request.flags)
                                     : driver().MemAlloc(&device, request.bytes);
  if (result == CUDA_SUCCESS) {
    ++live.allocations;
    return is_pinned_ ? static_cast<char*>(host) : reinterpret_cast<char*>(device);
  }
  {
    std::lock_guard lock(mutex_);
    growing_bytes_ -= promised;
  }
  if (result != CUDA_ERROR_OUT_OF_MEMORY) throw_cuda_error(result, "allocating memory");
  return nullptr;
}

void Pool::free_segments(const std::vector<Segment>& segments) {
  if (segments.empty()) return;
  // The driver waits for the work that still uses a segment.
  Blocking blocking;
  std::unique_lock lock(mutex_);
  const int ordinal = ordinal_;
  lock.unlock();
  ScopedContext scope(primary_context(ordinal));
  CUresult failure = CUDA_SUCCESS;
  for (const Segment& segment : segments) {
    const CUresult result = is_pinned_
                                ? driver().MemFreeHost(segment.address)
                                : driver().MemFree(reinterpret_cast<CUdeviceptr>(segment.address));
    if (result == CUDA_SUCCESS) {
      --live.allocations;
    } else {
      failure = result;
    }
  }
  check(failure, "freeing memory");
}

void Pool::throw_out_of_memory(size_t bytes, bool pooled) {
  const Statistics now = statistics();
  std::string message = "cannot allocate " + std::to_string(bytes) + " bytes of " +
                        (is_pinned_ ? "pinned" : "device") + " memory: the pool has " +
                        std::to_string(now.used_bytes) + " bytes in use and " +
                        std::to_string(now.free_bytes) + " free in pieces";
  if (pooled && now.used_bytes + now.free_bytes + bytes > now.limit) {
    message += ", and its limit is " + std::to_string(now.limit) + ". Raise pool.limit.";
  } else if (is_pinned_) {
    message += ". Close other pinned buffers, or use ordinary memory.";
  } else {
    message +=
        ". XLA preallocates 75% of the GPU for its own arrays: lower "
        "XLA_PYTHON_CLIENT_MEM_FRACTION "
        "or set XLA_PYTHON_CLIENT_PREALLOCATE=false, and see jaxcuda_ext.memory_stats().";
  }
  throw OutOfMemoryError(message);
}

Pool::Cache& Pool::cache_for(const Request& request) {
  auto [entry, is_new] = caches_.try_emplace(request.key);
  if (is_new) entry->second.stream = request.stream;
  return entry->second;
}

Chunk* Pool::take(Cache& cache, size_t bytes) {
  const size_t before = cache.arena.free_chunks();
  Chunk* chunk = cache.arena.take(bytes);
  if (chunk == nullptr) return nullptr;
  statistics_.free_blocks -= before - cache.arena.free_chunks();
  statistics_.free_bytes -= bytes;
  note_used(cache, bytes);
  return chunk;
}

void Pool::put(Cache& cache, Chunk* chunk) {
  statistics_.free_blocks -= cache.arena.free_chunks();
  cache.arena.put(chunk);
  statistics_.free_blocks += cache.arena.free_chunks();
  --cache.chunks_out;
}

void Pool::note_used(Cache& cache, size_t bytes) {
  ++cache.chunks_out;
  statistics_.used_bytes += bytes;
  statistics_.peak_bytes = std::max(statistics_.peak_bytes, statistics_.used_bytes);
}

void Pool::unpark() {
  for (size_t i = parked_.size(); i-- > 0;) {
    if (!all_done(parked_[i].fences)) continue;
    put(*parked_[i].cache, parked_[i].chunk);
    --statistics_.free_blocks;
    std::swap(parked_[i], parked_.back());
    parked_.pop_back();
  }
}

// Takes over the memory of streams that only the pool still holds, once their work has ended.
bool Pool::adopt_abandoned(Cache& heir) {
  const size_t before = caches_.size();
  for (auto entry = caches_.begin(); entry != caches_.end();) {
    Cache& cache = entry->second;
    const bool is_abandoned = &cache != &heir && cache.chunks_out == 0 &&
                              cache.stream.use_count() == 1 && cache.stream->owned();
    if (!is_abandoned || !cache.stream->done()) {
      ++entry;
      continue;
    }
    for (Segment segment : cache.arena.remove_free_segments(kNoLimit)) {
      heir.arena.put(Arena::add(segment));
    }
    entry = caches_.erase(entry);
  }
  return caches_.size() < before;
}

void Pool::remove_segments(Cache& cache, size_t bytes, std::vector<Segment>& removed) {
  for (Segment segment : cache.arena.remove_free_segments(bytes)) {
    statistics_.free_bytes -= segment.bytes;
    --statistics_.free_blocks;
    removed.push_back(segment);
  }
}

std::vector<Segment> Pool::remove_excess() {
  std::vector<Segment> removed;
  if (statistics_.free_bytes <= statistics_.cache_limit) return removed;
  unpark();
  for (auto& [key, cache] : caches_) {
    if (statistics_.free_bytes <= statistics_.cache_limit) break;
    remove_segments(cache, statistics_.free_bytes - statistics_.cache_limit, removed);
  }
  return removed;
}

}  // namespace jx
