#include "runtime/program.h"

#include <functional>
#include <unordered_map>

namespace jx {
namespace {

struct ImageHash {
  size_t operator()(const Image& image) const {
    return std::hash<std::string>{}(image.cubin.empty() ? image.ptx : image.cubin);
  }
};

struct Registry {
  std::mutex mutex;
  std::unordered_map<Image, Program, ImageHash> programs;
};

}  // namespace

Program& Program::of(Image image) {
  // Never destroyed, so that no CUDA call is made while the process exits.
  static auto* registry = new Registry;
  std::lock_guard lock(registry->mutex);
  auto [entry, is_new] = registry->programs.try_emplace(std::move(image));
  if (is_new) entry->second.image_ = &entry->first;
  return entry->second;
}

Module& Program::shared_module(CUcontext context) {
  std::lock_guard lock(mutex_);
  return shared_.try_emplace(context, *image_, context).first->second;
}

Program::Lease Program::lease_module(CUcontext context, const std::vector<std::string>& variables,
                                     const std::string& overwrites) {
  Purpose purpose{context, variables, overwrites};
  std::unique_ptr<Module> module;
  {
    std::lock_guard lock(mutex_);
    if (auto idle = idle_.extract(purpose)) module = std::move(idle.mapped());
  }
  if (!module) {
    module = std::make_unique<Module>(*image_, context);
    module->save_variables(variables);
  }
  return Lease(module.release(), [this, purpose](Module* returned) {
    std::lock_guard lock(mutex_);
    idle_.emplace(purpose, returned);
  });
}

}  // namespace jx
