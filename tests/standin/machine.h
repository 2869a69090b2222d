// The state of the stand-in driver: two devices whose work runs only when something waits for it.
// Everything here needs `mutex`. A function fails by throwing its CUresult.
#pragma once

#include <cuda.h>

#include <array>
#include <chrono>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

namespace standin {

inline constexpr int kDevices = 2;
inline constexpr int kHost = -1;  // in place of a device, for pinned memory
using Clock = std::chrono::steady_clock;

struct Stream;
using StreamPtr = std::shared_ptr<Stream>;

// Reached once the stream has run that many pieces of work.
struct Mark {
  StreamPtr stream;
  uint64_t position = 0;
};

struct Work {
  std::function<void()> run = nullptr;
  std::vector<Mark> after = {};
  std::function<bool()> is_ready = nullptr;
  int polls = 0;
};

struct Stream {
  int device;
  bool is_blocking;
  uint64_t id;
  bool is_foreign = false;
  uint64_t finished = 0;
  std::deque<Work> pending = {};
};

struct Event {
  int device;
  bool has_timing;
  Mark mark = {};
  std::shared_ptr<Clock::time_point> time = nullptr;
};

struct Allocation {
  size_t bytes;
  int device;
  uint64_t id;
  bool is_foreign;
};

struct Function {
  std::string symbol;
  CUmodule module;
  int shared_limit = 48 << 10;
};

// Every module has one variable, `int counter`, which starts at 10.
struct Module {
  int device;
  char* counter;
};

struct Device {
  bool is_active = false;
  CUresult fault = CUDA_SUCCESS;
  StreamPtr legacy;
};

struct Machine {
  Machine();

  // Handles are never reused, so that a stale one is always noticed.
  template <typename Handle>
  Handle new_handle() {
    return reinterpret_cast<Handle>(next_id += 16);
  }
  template <typename Map>
  auto& find(Map& map, typename Map::key_type handle) {
    const auto found = map.find(handle);
    if (found == map.end()) misuse("a destroyed or unknown handle", CUDA_ERROR_INVALID_HANDLE);
    return found->second;
  }
  [[noreturn]] void misuse(const std::string& what, CUresult result);

  // The device of this thread's context.
  int current();
  void check_fault(int device);

  CUstream add_stream(int device, bool is_blocking, bool is_foreign);
  StreamPtr stream(CUstream handle);
  Mark enqueue(const StreamPtr& stream, Work work);
  // Gives up the lock while a gate is in the way.
  void wait(Mark mark);
  bool poll(Mark mark);
  void drain(int device);

  char* allocate(size_t bytes, int device, bool is_foreign);
  void release(char* address);
  size_t used_bytes(int device) const;
  // Null for pageable memory. A range that leaves its allocation is a misuse.
  const Allocation* holding(const void* address, size_t bytes);
  void copy(char* to, const char* from, size_t bytes, const StreamPtr& stream);

  std::mutex mutex;
  uint64_t next_id = 0x1000;
  std::array<Device, kDevices> devices;
  std::map<CUstream, StreamPtr> streams;
  std::vector<StreamPtr> busy;  // includes destroyed streams whose work is still to run
  std::map<CUevent, Event> events;
  std::map<CUmodule, Module> modules;
  std::map<CUfunction, Function> functions;
  std::map<const char*, Allocation> allocations;

  bool is_started = false;
  size_t device_capacity, pinned_capacity;
  int patience;
  struct Injection {
    std::string function;
    int64_t calls_left = 0;
    CUresult result = CUDA_SUCCESS;
  } injection;
  std::map<std::string, int64_t> calls;
  std::string misuses;
};

Machine& machine();
inline thread_local std::vector<int> context_stack;
inline thread_local const char* running_call = "";

inline Mark end_of(const StreamPtr& stream) {
  return {stream, stream->finished + stream->pending.size()};
}

// What a launch of one of the built-in kernels does. Copies the parameters.
Work kernel_work(const Function& function, size_t threads, void** params);

}  // namespace standin
