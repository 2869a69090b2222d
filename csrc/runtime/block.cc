#include <algorithm>
#include <utility>

#include "runtime/pool.h"

namespace jx {

Block::Block(Pool& pool, Pool::Cache* cache, Chunk* chunk, StreamPtr home)
    : pool_(pool), cache_(cache), chunk_(chunk), home_(std::move(home)) {}

Block::~Block() {
  // If a fence cannot be made the memory stays in use for good, which is the safe way to fail.
  clean_up([&] {
    std::vector<Fence> fences;
    if (fence_) fences.push_back(fence_);
    if (last_) sharers_.push_back(last_);
    if (home_ && cache_ == nullptr) sharers_.push_back(home_);
    for (const StreamPtr& stream : sharers_) {
      const bool reuse_is_ordered = cache_ != nullptr && home_ && stream->id() == home_->id();
      if (!reuse_is_ordered) fences.push_back(fence_after(*stream));
    }
    pool_.release(cache_, chunk_, std::move(fences));
  });
}

StreamPtr Block::last_stream() {
  std::lock_guard lock(mutex_);
  return last_ ? last_ : home_;
}

void Block::use_on(const StreamPtr& stream) {
  if (std::unique_lock turn(turn_mutex_, std::try_to_lock); turn && last_stream() == stream) return;
  Blocking blocking;
  std::lock_guard turn(turn_mutex_);
  stream->wait(*last_stream());
  std::lock_guard lock(mutex_);
  last_ = stream == home_ ? nullptr : stream;
}

void Block::share_with(const StreamPtr& stream) {
  std::lock_guard lock(mutex_);
  if (std::ranges::find(sharers_, stream) == sharers_.end()) sharers_.push_back(stream);
}

Fence Block::fence() {
  std::lock_guard lock(mutex_);
  return fence_;
}

void Block::set_fence(Fence fence) {
  std::lock_guard lock(mutex_);
  fence_ = std::move(fence);
}

void Block::synchronize() {
  const Fence pending = fence();
  if (!pending) return;
  pending->synchronize();
  std::lock_guard lock(mutex_);
  if (fence_ == pending) fence_ = nullptr;
}

}  // namespace jx
