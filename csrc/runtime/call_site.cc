#include "runtime/call_site.h"

#include <utility>

namespace jx {

CallSite::CallSite(Image image, std::string symbol, std::vector<std::string> variables,
                   LaunchPlan plan)
    : program_(Program::of(std::move(image))),
      symbol_(std::move(symbol)),
      variables_(std::move(variables)),
      plan_(std::move(plan)) {
  plan_.validate();
}

std::atomic<CallSite::Loaded*>& CallSite::slot(int device) {
  if (device < 0 || device >= kMaxDevices) {
    throw LaunchError("device " + std::to_string(device) + " is past the limit of " +
                      std::to_string(kMaxDevices) + " per process");
  }
  return by_device_[static_cast<size_t>(device)];
}

void CallSite::load(int device, CUstream stream) {
  if (slot(device).load(std::memory_order_acquire) != nullptr) return;
  std::lock_guard lock(load_mutex_);
  if (slot(device).load(std::memory_order_relaxed) != nullptr) return;

  auto loaded = std::make_unique<Loaded>();
  check(driver().StreamGetCtx(stream, &loaded->context), "finding the stream's context");
  if (!variables_.empty()) {
    loaded->module = program_.lease_module(loaded->context, variables_, stream);
  }
  Module& module = loaded->module ? *loaded->module : program_.shared_module(loaded->context);
  loaded->function = module.function(symbol_, plan_.shared_bytes);
  slot(device).store(loaded_.emplace_back(std::move(loaded)).get(), std::memory_order_release);
}

void CallSite::run(int device, CUstream stream, std::span<void* const> buffers) {
  Loaded* loaded = slot(device).load(std::memory_order_acquire);
  if (loaded == nullptr) throw LaunchError("the kernel was not loaded on this device");

  ScopedContext scope(loaded->context);
  std::unique_lock lock(loaded->reset_mutex, std::defer_lock);
  if (loaded->module) {
    lock.lock();
    loaded->module->restore_variables(stream);
  }
  launch(plan_, loaded->function, stream, buffers);
}

}  // namespace jx
