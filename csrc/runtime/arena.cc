#include "runtime/arena.h"

namespace jx {
namespace {

void absorb_next(Chunk* chunk) {
  Chunk* next = chunk->after;
  chunk->bytes += next->bytes;
  chunk->after = next->after;
  if (chunk->after != nullptr) chunk->after->before = chunk;
  delete next;
}

}  // namespace

Arena::~Arena() {
  for (Chunk* chunk : free_) delete chunk;
}

Chunk* Arena::take(size_t bytes) {
  Chunk wanted{nullptr, bytes};
  const auto found = free_.lower_bound(&wanted);
  if (found == free_.end()) return nullptr;
  Chunk* chunk = *found;
  free_.erase(found);
  chunk->is_free = false;
  if (chunk->bytes > bytes) {
    auto* rest = new Chunk{chunk->address + bytes, chunk->bytes - bytes, chunk, chunk->after, true};
    if (rest->after != nullptr) rest->after->before = rest;
    chunk->after = rest;
    chunk->bytes = bytes;
    free_.insert(rest);
  }
  return chunk;
}

void Arena::put(Chunk* chunk) {
  if (chunk->after != nullptr && chunk->after->is_free) {
    free_.erase(chunk->after);
    absorb_next(chunk);
  }
  if (chunk->before != nullptr && chunk->before->is_free) {
    chunk = chunk->before;
    free_.erase(chunk);
    absorb_next(chunk);
  }
  chunk->is_free = true;
  free_.insert(chunk);
}

std::vector<Segment> Arena::remove_free_segments(size_t bytes) {
  std::vector<Segment> removed;
  size_t total = 0;
  for (auto position = free_.end(); position != free_.begin() && total < bytes;) {
    Chunk* chunk = *--position;
    if (chunk->before != nullptr || chunk->after != nullptr) continue;
    removed.push_back({chunk->address, chunk->bytes});
    total += chunk->bytes;
    position = free_.erase(position);
    delete chunk;
  }
  return removed;
}

}  // namespace jx
