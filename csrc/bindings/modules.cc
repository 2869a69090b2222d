#include <nanobind/stl/string.h>

#include "bindings/bindings.h"
#include "bindings/settings.h"
#include "driver/context.h"
#include "runtime/launch.h"
#include "runtime/program.h"

namespace jx {
namespace {

using namespace nb::literals;

// A kernel in the module that jitted calls share, loaded ahead of them.
class PreloadedKernel {
 public:
  PreloadedKernel(const nb::bytes& cubin, std::string ptx, std::string symbol, int ordinal)
      : symbol_(std::move(symbol)) {
    Image image{std::string(cubin.c_str(), cubin.size()), std::move(ptx)};
    Blocking release;
    std::shared_ptr<Program> program = Program::of(std::move(image));
    module_ = &program->shared_module(primary_context(ordinal));
    function_ = module_->function(symbol_, 0);
    program_ = std::move(program);
  }

  ~PreloadedKernel() {
    Blocking release;  // Unloading waits for the GPU.
    program_.reset();
  }

  template <CUfunction_attribute kAttribute>
  int attribute() const {
    return module_->attribute(function_, kAttribute);
  }

  void check_grid_fits(nb::handle settings) const {
    const LaunchPlan plan = plan_with(settings);
    Blocking release;
    ScopedContext scope(module_->context());
    check_cooperative_grid(plan, module_->function(symbol_, plan.shared_bytes));
  }

  int count_active_clusters(nb::handle settings) const {
    const LaunchPlan plan = plan_with(settings);
    Blocking release;
    ScopedContext scope(module_->context());
    return active_clusters(plan,
                           module_->function(symbol_, plan.shared_bytes, plan.cluster_blocks()));
  }

 private:
  std::string symbol_;
  std::shared_ptr<Program> program_;
  Module* module_ = nullptr;
  CUfunction function_ = nullptr;
};

}  // namespace

void bind_modules(nb::module_& module) {
  nb::class_<PreloadedKernel>(module, "PreloadedKernel")
      .def(nb::init<const nb::bytes&, std::string, std::string, int>(), "cubin"_a, "ptx"_a,
           "symbol"_a, "ordinal"_a)
      .def_prop_ro("registers", &PreloadedKernel::attribute<CU_FUNC_ATTRIBUTE_NUM_REGS>)
      .def_prop_ro("static_shared_bytes",
                   &PreloadedKernel::attribute<CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES>)
      .def("check_grid_fits", &PreloadedKernel::check_grid_fits, "settings"_a,
           "Raises LaunchError unless the GPU can run the whole grid at once.")
      .def("active_clusters", &PreloadedKernel::count_active_clusters, "settings"_a,
           "How many clusters the GPU can run at once.");

  module.def("module_load_count", &Module::load_count, "How many modules this process has loaded.");
}

}  // namespace jx
