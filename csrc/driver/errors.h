// The exceptions the C++ core throws. The bindings and the XLA handlers translate them.
#pragma once

#include <stdexcept>
#include <string>
#include <utility>

namespace jx {

class CudaError : public std::runtime_error {
 public:
  CudaError(const std::string& message, int code, std::string name)
      : std::runtime_error(message), code_(code), name_(std::move(name)) {}

  int code() const { return code_; }
  const std::string& name() const { return name_; }

 private:
  int code_;
  std::string name_;
};

struct NoDeviceError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct OutOfMemoryError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct ArgumentError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct ClosedError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// The driver refused a cubin or PTX.
struct ImageError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// A launch plan is malformed, or does not fit its kernel or buffers.
struct LaunchError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

}  // namespace jx
