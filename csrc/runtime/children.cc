#include "runtime/children.h"

#include <string>

namespace jx {
namespace {

constexpr char kName[] = "jaxcuda_ext_after_children";

}  // namespace

bool ChildrenFence::is_needed_by(const Image& image) {
  return image.cubin.find("__cudaCDP") != std::string::npos;
}

ChildrenFence::ChildrenFence(CUcontext context)
    : program_(Program::of(empty_kernel(kName))),
      function_(program_->shared_module(context).function(kName, 0)) {}

void ChildrenFence::enqueue(CUstream stream) const {
  check(driver().LaunchKernel(function_, 1, 1, 1, 1, 1, 1, 0, stream, nullptr, nullptr),
        "waiting for the kernels that it launched");
}

}  // namespace jx
