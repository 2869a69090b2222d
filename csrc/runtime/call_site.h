// One kernel call in a compiled program: a pure launch that can run on any of its devices.
#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "driver/context.h"
#include "runtime/launch.h"
#include "runtime/program.h"

namespace jx {

class CallSite {
 public:
  // Makes no CUDA call. `variables` are the module variables that the kernel may write.
  CallSite(Image image, std::string symbol, std::vector<std::string> variables, LaunchPlan plan);

  // Loads the kernel for the stream's device, unless that is done. Not safe during capture.
  void load(int device, CUstream stream);

  // Follows load() for the same device. Safe during capture.
  void run(int device, CUstream stream, std::span<void* const> buffers);

 private:
  struct Loaded {
    CUcontext context = nullptr;
    CUfunction function = nullptr;
    // Set only with `variables`: a private module keeps other calls from seeing their values,
    // and the mutex keeps one thread's reset and launch together.
    Program::Lease module;
    std::mutex reset_mutex;
  };

  std::atomic<Loaded*>& slot(int device);

  Program& program_;
  const std::string symbol_;
  const std::vector<std::string> variables_;
  const LaunchPlan plan_;

  std::array<std::atomic<Loaded*>, kMaxDevices> by_device_{};
  std::mutex load_mutex_;
  std::vector<std::unique_ptr<Loaded>> loaded_;
};

}  // namespace jx
