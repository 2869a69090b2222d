// One copy of a cubin or PTX, loaded into one context.
#pragma once

#include <cstdint>
#include <mutex>
#include <string>
#include <vector>

#include "driver/api.h"

namespace jx {

// Compiled code. The PTX is used when there is no cubin, or the cubin is for another GPU.
struct Image {
  std::string cubin;
  std::string ptx;

  bool operator==(const Image&) const = default;
};

// Code for any GPU, with one kernel that takes nothing and does nothing.
Image empty_kernel(const std::string& name);

// A module variable whose first `bytes` are copied from a buffer, or to one.
struct VariableCopy {
  std::string symbol;
  uint32_t buffer;
  int64_t bytes;
};

class Module {
 public:
  Module(const Image& image, CUcontext context);
  ~Module();
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;

  CUcontext context() const { return context_; }
  CUmodule handle() const { return handle_; }
  bool is_from_cubin() const { return is_from_cubin_; }

  // Finds a kernel, and lets it use at least that much shared memory, and clusters of that size.
  CUfunction function(const std::string& symbol, uint32_t dynamic_shared_bytes,
                      uint32_t cluster_blocks = 0);
  int attribute(CUfunction function, CUfunction_attribute attribute) const;

  // The address of a variable that holds at least `bytes`.
  CUdeviceptr variable(const std::string& name, size_t bytes) const;

  // Remembers the values that these variables hold, for restore_variables().
  void save_variables(const std::vector<std::string>& names);
  // Needs the context to be current. Safe during stream capture.
  void restore_variables(CUstream stream) const;

  // How many modules this process has loaded.
  static uint64_t load_count();

 private:
  struct SavedVariable {
    CUdeviceptr address = 0;
    CUdeviceptr saved = 0;
    size_t bytes = 0;
  };

  CUcontext context_;
  CUmodule handle_ = nullptr;
  bool is_from_cubin_ = false;
  std::mutex shared_limit_mutex_;
  std::vector<SavedVariable> variables_;
};

}  // namespace jx
