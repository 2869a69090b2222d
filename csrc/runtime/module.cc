#include "runtime/module.h"

#include <array>
#include <atomic>

#include "driver/context.h"
#include "runtime/live.h"
#include "runtime/stream.h"

namespace jx {
namespace {

constexpr uint32_t kPortableClusterBlocks = 8;

std::atomic<uint64_t> loads{0};

CUresult load(const std::string& code, CUmodule* module, std::string* log) {
  std::array<char, 8192> buffer{};
  std::array options{CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
  std::array<void*, 2> values{buffer.data(), reinterpret_cast<void*>(buffer.size() - 1)};
  CUresult result = driver().ModuleLoadDataEx(module, code.c_str(), options.size(), options.data(),
                                              values.data());
  *log = buffer.data();
  return result;
}

bool blames_image(CUresult result) {
  return result == CUDA_ERROR_NO_BINARY_FOR_GPU || result == CUDA_ERROR_INVALID_IMAGE ||
         result == CUDA_ERROR_INVALID_PTX || result == CUDA_ERROR_UNSUPPORTED_PTX_VERSION ||
         result == CUDA_ERROR_INVALID_SOURCE;
}

}  // namespace

Image empty_kernel(const std::string& name) {
  return {"", ".version 7.0\n.target sm_50\n.address_size 64\n.visible .entry " + name +
                  "() { ret; }\n"};
}

Module::Module(const Image& image, CUcontext context) : context_(context) {
  ScopedContext scope(context_);
  std::string log;
  CUresult result = CUDA_ERROR_NO_BINARY_FOR_GPU;
  if (!image.cubin.empty()) result = load(image.cubin, &handle_, &log);
  is_from_cubin_ = result == CUDA_SUCCESS;
  if (blames_image(result) && !image.ptx.empty()) result = load(image.ptx, &handle_, &log);
  if (blames_image(result)) {
    throw ImageError("the driver, which supports up to CUDA " + driver_version() +
                     ", refused the code: " + describe(result) +
                     ". Compile it for this GPU with a toolkit no newer than the driver, or update"
                     " the driver." +
                     (log.empty() ? "" : "\n" + log));
  }
  check(result, "loading the module");
  ++loads;
  ++live.modules;
}

Module::~Module() {
  clean_up([&] {
    ScopedContext scope(context_);
    OutsideCapture relaxed;
    for (const SavedVariable& variable : variables_) {
      check(driver().MemFree(variable.saved), "freeing a module's saved variable");
    }
    check(driver().ModuleUnload(handle_), "unloading a module");
    --live.modules;
  });
}

CUfunction Module::function(const std::string& symbol, uint32_t dynamic_shared_bytes,
                            uint32_t cluster_blocks) {
  ScopedContext scope(context_);
  CUfunction found = nullptr;
  check(driver().ModuleGetFunction(&found, handle_, symbol.c_str()), "finding " + symbol);

  // The limit belongs to the function, which other calls share, so it only ever rises.
  constexpr auto kLimit = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
  const auto wanted = static_cast<int>(dynamic_shared_bytes);
  std::lock_guard lock(shared_limit_mutex_);
  if (wanted > attribute(found, kLimit)) {
    check(driver().FuncSetAttribute(found, kLimit, wanted),
          "reserving " + std::to_string(wanted) + " bytes of dynamic shared memory");
  }
  if (cluster_blocks > kPortableClusterBlocks) {
    check(driver().FuncSetAttribute(found, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1),
          "allowing a large cluster");
  }
  return found;
}

CUdeviceptr Module::variable(const std::string& name, size_t bytes) const {
  ScopedContext scope(context_);
  CUdeviceptr address = 0;
  size_t size = 0;
  check(driver().ModuleGetGlobal(&address, &size, handle_, name.c_str()), "finding " + name);
  if (bytes > size) throw LaunchError("the array for " + name + " is larger than the variable");
  return address;
}

int Module::attribute(CUfunction function, CUfunction_attribute attribute) const {
  ScopedContext scope(context_);
  int value = 0;
  check(driver().FuncGetAttribute(&value, attribute, function), "querying the kernel");
  return value;
}

void Module::save_variables(const std::vector<std::string>& names) {
  ScopedContext scope(context_);
  // A stream of its own, since the caller's may be capturing or busy.
  Stream stream(ordinal_of(context_), /*non_blocking=*/true, /*priority=*/0);
  for (const std::string& name : names) {
    SavedVariable variable;
    CUresult result =
        driver().ModuleGetGlobal(&variable.address, &variable.bytes, handle_, name.c_str());
    // The assembler drops variables that no remaining code uses.
    if (result == CUDA_ERROR_NOT_FOUND) continue;
    const std::string action = "saving the initial value of " + name;
    check(result, action);
    check(driver().MemAlloc(&variable.saved, variable.bytes), action);
    variables_.push_back(variable);
    check(driver().MemcpyAsync(variable.saved, variable.address, variable.bytes, stream.handle()),
          action);
  }
  stream.synchronize();
}

void Module::restore_variables(CUstream stream) const {
  for (const SavedVariable& variable : variables_) {
    check(driver().MemcpyAsync(variable.address, variable.saved, variable.bytes, stream),
          "resetting the module's variables");
  }
}

uint64_t Module::load_count() { return loads; }

}  // namespace jx
