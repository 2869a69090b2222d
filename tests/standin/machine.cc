#include "machine.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <thread>

#include "controls.h"

namespace standin {
namespace {

constexpr size_t kAlignment = 512;
constexpr int kFreshByte = 0xcd;
constexpr int kFreedByte = 0xdd;

// Runs what `mark` depends on and nothing else. False if a gate is in the way.
bool reach(const Mark& mark) {
  Stream* stream = mark.stream.get();
  while (stream != nullptr && stream->finished < mark.position) {
    Work& work = stream->pending.front();
    if (!std::ranges::all_of(work.after, reach)) return false;
    CUresult& fault = machine().devices[stream->device].fault;
    try {
      if (fault == CUDA_SUCCESS && work.is_ready && !work.is_ready()) return false;
      if (fault == CUDA_SUCCESS && work.run) work.run();
    } catch (CUresult result) {
      fault = result;
    }
    stream->pending.pop_front();
    ++stream->finished;
  }
  return true;
}

}  // namespace

Machine& machine() {
  static auto* state = new Machine;  // Never destroyed: threads may call while the process exits.
  return *state;
}

Machine::Machine()
    : device_capacity(kDefaultCapacity),
      pinned_capacity(kDefaultCapacity),
      patience(kDefaultPatience) {
  for (int device = 0; device < kDevices; ++device) {
    devices[device].legacy = std::make_shared<Stream>(Stream{device, true, ++next_id});
  }
}

void Machine::misuse(const std::string& what, CUresult result) {
  misuses += std::string(running_call) + ": " + what + "\n";
  throw result;
}

int Machine::current() {
  if (context_stack.empty()) misuse("no current context", CUDA_ERROR_INVALID_CONTEXT);
  check_fault(context_stack.back());
  return context_stack.back();
}

void Machine::check_fault(int device) {
  if (devices[device].fault != CUDA_SUCCESS) throw devices[device].fault;
}

CUstream Machine::add_stream(int device, bool is_blocking, bool is_foreign) {
  const auto handle = new_handle<CUstream>();
  streams[handle] = std::make_shared<Stream>(Stream{device, is_blocking, next_id, is_foreign});
  return handle;
}

StreamPtr Machine::stream(CUstream handle) {
  if (handle == nullptr || handle == CU_STREAM_LEGACY) return devices[current()].legacy;
  if (handle == CU_STREAM_PER_THREAD) throw CUDA_ERROR_NOT_SUPPORTED;
  return find(streams, handle);
}

Mark Machine::enqueue(const StreamPtr& stream, Work work) {
  check_fault(stream->device);
  std::erase_if(busy, [](const StreamPtr& other) { return other->pending.empty(); });
  const StreamPtr& legacy = devices[stream->device].legacy;
  for (const StreamPtr& other : busy) {
    const bool both_block =
        other->device == stream->device && other->is_blocking && stream->is_blocking;
    if (both_block && (other == legacy) != (stream == legacy)) work.after.push_back(end_of(other));
  }
  if (stream->pending.empty()) busy.push_back(stream);
  stream->pending.push_back(std::move(work));
  return end_of(stream);
}

void Machine::wait(Mark mark) {
  while (!reach(mark)) {
    mutex.unlock();
    std::this_thread::sleep_for(std::chrono::microseconds(200));
    mutex.lock();
  }
  if (mark.stream) check_fault(mark.stream->device);
}

bool Machine::poll(Mark mark) {
  if (!mark.stream) return true;
  Stream& stream = *mark.stream;
  const bool is_done =
      stream.finished >= mark.position ||
      (++stream.pending[mark.position - stream.finished - 1].polls > patience && reach(mark));
  check_fault(stream.device);
  return is_done;
}

void Machine::drain(int device) {
  std::vector<Mark> ends;
  for (const StreamPtr& stream : busy) {
    if (device == kHost || stream->device == device) ends.push_back(end_of(stream));
  }
  for (const Mark& end : ends) wait(end);
}

char* Machine::allocate(size_t bytes, int device, bool is_foreign) {
  if (bytes == 0) throw CUDA_ERROR_INVALID_VALUE;
  const size_t capacity = device == kHost ? pinned_capacity : device_capacity;
  if (!is_foreign && (bytes > capacity || used_bytes(device) > capacity - bytes)) {
    throw CUDA_ERROR_OUT_OF_MEMORY;
  }
  void* memory = nullptr;
  if (posix_memalign(&memory, kAlignment, bytes) != 0) throw CUDA_ERROR_OUT_OF_MEMORY;
  auto* address = static_cast<char*>(std::memset(memory, kFreshByte, bytes));
  allocations[address] = {bytes, device, ++next_id, is_foreign};
  return address;
}

void Machine::release(char* address) {
  std::memset(address, kFreedByte, find(allocations, address).bytes);
  allocations.erase(address);
  std::free(address);
}

size_t Machine::used_bytes(int device) const {
  size_t total = 0;
  for (const auto& [address, allocation] : allocations) {
    if (allocation.device == device && !allocation.is_foreign) total += allocation.bytes;
  }
  return total;
}

const Allocation* Machine::holding(const void* address, size_t bytes) {
  auto found = allocations.upper_bound(static_cast<const char*>(address));
  if (found == allocations.begin()) return nullptr;
  const auto& [base, allocation] = *--found;
  const size_t offset = reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(base);
  if (offset >= allocation.bytes) return nullptr;
  if (bytes > allocation.bytes - offset) {
    misuse("a range goes past the end of its allocation", CUDA_ERROR_INVALID_VALUE);
  }
  return &allocation;
}

void Machine::copy(char* to, const char* from, size_t bytes, const StreamPtr& stream) {
  if (bytes == 0) return;
  const auto id_of = [this, bytes](const char* address) {
    const Allocation* allocation = holding(address, bytes);
    return allocation != nullptr ? allocation->id : 0;
  };
  const uint64_t to_id = id_of(to), from_id = id_of(from);
  // As in CUDA, a pageable source is read at once, and a pageable destination waited for.
  const std::string staged = from_id == 0 ? std::string(from, bytes) : "";
  const auto run = [=, this] {
    if (id_of(to) != to_id || (from_id != 0 && id_of(from) != from_id)) {
      misuses += "memory was freed before a copy that uses it had run\n";
      return;
    }
    std::memmove(to, from_id == 0 ? staged.data() : from, bytes);
  };
  const Mark end = enqueue(stream, {run});
  if (to_id == 0) wait(end);
}

}  // namespace standin
