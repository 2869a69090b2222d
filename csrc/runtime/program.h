// An image and the modules loaded from it, one Program per distinct image in the process.
//
// Nothing here is ever unloaded: a CUDA graph or a queued launch may still run the code.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <tuple>
#include <vector>

#include "runtime/module.h"

namespace jx {

class Program {
 public:
  // A module that no one else uses until the last pointer to it is gone.
  using Lease = std::shared_ptr<Module>;

  static Program& of(Image image);

  // The copy that all kernels without writable variables share.
  Module& shared_module(CUcontext context);

  // A private copy whose `variables` have been saved at their initial values. `overwrites`
  // names any other changes; only a caller that makes the same ones gets the copy later.
  Lease lease_module(CUcontext context, const std::vector<std::string>& variables,
                     const std::string& overwrites);

 private:
  using Purpose = std::tuple<CUcontext, std::vector<std::string>, std::string>;

  const Image* image_ = nullptr;
  std::mutex mutex_;
  std::map<CUcontext, Module> shared_;
  std::multimap<Purpose, std::unique_ptr<Module>> idle_;
};

}  // namespace jx
