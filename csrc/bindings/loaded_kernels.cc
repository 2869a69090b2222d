#include <nanobind/stl/array.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <set>

#include "bindings/buffers.h"
#include "bindings/foreign_arrays.h"
#include "bindings/settings.h"
#include "bindings/streams.h"
#include "runtime/loaded_kernel.h"

namespace jx {
namespace {

using namespace nb::literals;

// A kind of array that a parameter takes.
struct ArrayKind {
  size_t param;
  nb::object type;
  std::string element;
};

// Python checks every kind of launch and words the errors. This repeats only the plainest cases,
// for speed: our buffers, None, and numbers that clearly fit; and blocks and kinds of array that
// Python has passed.
struct Launcher {
  LoadedKernel kernel;
  std::string kinds;  // per parameter: p(ointer), i(nt), u(nsigned), f(loat), or anything else
  std::vector<uint32_t> sizes;
  std::set<std::pair<Extent, int64_t>> passed;  // block and shared bytes, with -1 for None
  std::vector<ArrayKind> passed_arrays;
};

// Where a launch's buffers go, other than in its plain pointers.
struct LaunchSetup {
  std::vector<TensorMap> param_maps;
  LoadedKernel::Setup on_stream;
};

void make_setup(LaunchSetup* self, const std::vector<int64_t>& param_maps,
                const std::vector<int64_t>& address_tables, const std::vector<int64_t>& table_maps,
                const std::vector<uint32_t>& map_tables,
                const std::vector<std::tuple<std::string, uint32_t, int64_t>>& constants) {
  LaunchSetup setup{TensorMap::read_all(param_maps),
                    {.tables = {TableEntry::read_all(address_tables),
                                TableMap::read_all(table_maps, map_tables)}}};
  for (const auto& [symbol, buffer, bytes] : constants) {
    setup.on_stream.constants.push_back({symbol, buffer, bytes});
  }
  new (self) LaunchSetup(std::move(setup));
}

// An array of a type that Python has not passed is not even asked: that could wait, or raise.
std::optional<ForeignArray> read_passed_array(const Launcher& self, size_t param,
                                              nb::handle array) {
  std::optional<ForeignArray> found;
  const auto has_passed = [&](const ArrayKind& kind) {
    return kind.param == param && kind.type.is(array.type()) &&
           (!found || kind.element == found->element);
  };
  if (std::ranges::none_of(self.passed_arrays, has_passed)) return {};
  found = read_foreign_array(array, self.kernel.ordinal());
  return found && std::ranges::any_of(self.passed_arrays, has_passed) ? found : std::nullopt;
}

void pass_array(Launcher& self, size_t param, nb::handle array, uintptr_t address) {
  constexpr size_t kMostKinds = 256;
  if (self.passed_arrays.size() >= kMostKinds || read_passed_array(self, param, array)) return;
  const auto found = read_foreign_array(array, self.kernel.ordinal());
  if (!found || found->address != address) return;
  self.passed_arrays.push_back({param, nb::borrow(array.type()), found->element});
}

bool read_int(nb::handle value, int64_t lowest, int64_t highest, int64_t* result) {
  if (!PyLong_CheckExact(value.ptr())) return false;
  int overflow = 0;
  *result = PyLong_AsLongLongAndOverflow(value.ptr(), &overflow);
  return overflow == 0 && lowest <= *result && *result <= highest;
}

bool read_extent(nb::handle value, Extent* extent) {
  *extent = {1, 1, 1};
  const bool is_tuple = PyTuple_CheckExact(value.ptr());
  const size_t axes = is_tuple ? nb::len(value) : 1;
  if (axes < 1 || axes > 3) return false;
  for (size_t axis = 0; axis < axes; ++axis) {
    int64_t size = 0;
    const nb::handle item = is_tuple ? PyTuple_GetItem(value.ptr(), Py_ssize_t(axis)) : value;
    if (!read_int(item, 1, axis == 0 ? INT32_MAX : 65535, &size)) return false;
    (*extent)[axis] = static_cast<uint32_t>(size);
  }
  return true;
}

template <typename T>
bool append(std::string& bytes, T value, size_t size = sizeof(T)) {
  bytes.append(reinterpret_cast<const char*>(&value), size);
  return true;
}

bool append_number(std::string& bytes, char kind, uint32_t size, nb::handle value) {
  if (kind == 'f' && PyFloat_CheckExact(value.ptr())) {
    const double number = PyFloat_AsDouble(value.ptr());
    if (size == sizeof(double)) return append(bytes, number);
    return std::abs(number) <= std::numeric_limits<float>::max() &&
           append(bytes, static_cast<float>(number));
  }
  if (kind != 'i' && kind != 'u') return false;
  const int64_t largest = INT64_MAX >> (64 - 8 * size);
  int64_t number = 0;
  return read_int(value, kind == 'i' ? -largest - 1 : 0, largest, &number) &&
         append(bytes, number, size);
}

bool try_launch(Launcher& self, const nb::tuple& args, nb::handle grid, nb::handle block,
                nb::handle shared_memory, StreamRef& on, nb::handle hold) {
  LaunchPlan plan;
  int64_t shared = -1;
  if (args.size() != self.kinds.size() || on.stream->ordinal() != self.kernel.ordinal() ||
      !read_extent(grid, &plan.grid) || !read_extent(block, &plan.block) ||
      !(shared_memory.is_none() || read_int(shared_memory, 0, INT32_MAX, &shared)) ||
      !self.passed.contains({plan.block, shared})) {
    return false;
  }
  plan.shared_bytes = static_cast<uint32_t>(std::max<int64_t>(shared, 0));
  plan.param_sizes = self.sizes;

  std::vector<BlockPtr> blocks;
  blocks.reserve(args.size());
  nb::list arrays;
  std::set<CUstream> producers;
  for (size_t i = 0; i < args.size(); ++i) {
    const nb::handle arg = args[i];
    if (self.kinds[i] != 'p') {
      if (!append_number(plan.params, self.kinds[i], self.sizes[i], arg)) return false;
    } else if (arg.is_none()) {
      append<void*>(plan.params, nullptr);
    } else if (nb::isinstance<DeviceBuffer>(arg)) {
      const BlockPtr& used = blocks.emplace_back(nb::inst_ptr<DeviceBuffer>(arg)->block());
      if (used->home()->ordinal() != self.kernel.ordinal()) return false;
      append(plan.params, used->address());
    } else if (const auto array = read_passed_array(self, i, arg)) {
      append(plan.params, array->address);
      arrays.append(array->owner);
      if (array->producer) producers.insert(*array->producer);
    } else {
      return false;
    }
  }
  for (const BlockPtr& used : blocks) used->use_on(on.stream);
  for (CUstream producer : producers) follow_producer(producer, *on.stream);
  self.kernel.launch(plan, {}, on.stream);
  if (arrays.size() > 0) hold(arrays, EventRef{fence_or_wait(*on.stream)});
  for (const BlockPtr& used : blocks) used->use_on(on.stream);
  return true;
}

void launch_checked(Launcher& self, const nb::bytes& params, nb::handle settings, StreamRef& on,
                    const LaunchSetup* setup, const std::vector<uintptr_t>& addresses) {
  LaunchPlan plan = plan_with(settings);
  plan.params.assign(params.c_str(), params.size());
  plan.param_sizes = self.sizes;
  if (setup != nullptr) plan.tensor_maps = setup->param_maps;
  plan.validate();
  std::vector<void*> buffers;
  for (uintptr_t address : addresses) buffers.push_back(reinterpret_cast<void*>(address));
  self.kernel.allow(plan.shared_bytes, plan.cluster_blocks());
  self.kernel.launch(plan, buffers, on.stream, setup != nullptr ? &setup->on_stream : nullptr);
  // try_launch does not know the rule that clusters put on the grid.
  if (plan.cluster_blocks() != 0) return;
  const bool gave_shared = !settings.attr("shared_memory").is_none();
  self.passed.emplace(plan.block, gave_shared ? int64_t{plan.shared_bytes} : -1);
}

}  // namespace

void bind_loaded_kernels(nb::module_& module) {
  nb::class_<LaunchSetup>(module, "LaunchSetup")
      .def("__init__", &make_setup, "param_maps"_a, "address_tables"_a, "table_maps"_a,
           "map_tables"_a, "constants"_a,
           "Numbers are laid out as in a custom call. A constant is a symbol, a buffer and bytes.");
  nb::class_<Launcher>(module, "Launcher")
      .def(
          "__init__",
          [](Launcher* self, const nb::bytes& cubin, std::string ptx, std::string symbol,
             int ordinal, std::string kinds, std::vector<uint32_t> sizes) {
            const Image image{{cubin.c_str(), cubin.size()}, std::move(ptx)};
            new (self) Launcher{
                {image, std::move(symbol), ordinal}, std::move(kinds), std::move(sizes), {}, {}};
          },
          "cubin"_a, "ptx"_a, "symbol"_a, "ordinal"_a, "kinds"_a, "sizes"_a)
      .def(
          "try_launch", &try_launch, "args"_a, "grid"_a.none(), "block"_a.none(),
          "shared_memory"_a.none(), "stream"_a, "hold"_a,
          "Launches if the call is plainly right. Gives `hold` any arrays to keep, and until when.")
      .def("pass_array", &pass_array, "param"_a, "array"_a, "address"_a,
           "Lets try_launch take arrays like this one for the parameter.")
      .def("launch", &launch_checked, "params"_a, "settings"_a, "stream"_a, "setup"_a.none(),
           "addresses"_a,
           "Launches what Python has checked. `addresses` are those of the buffers in `setup`.")
      .def("attributes",
           [](Launcher& self) {
             return std::array{self.kernel.attribute(CU_FUNC_ATTRIBUTE_NUM_REGS),
                               self.kernel.attribute(CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES),
                               self.kernel.attribute(CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES),
                               self.kernel.attribute(CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)};
           })
      .def("blocks_per_multiprocessor",
           [](Launcher& self, int threads, uint32_t shared_bytes) {
             return self.kernel.blocks_per_multiprocessor(threads, shared_bytes);
           })
      .def("handles",
           [](Launcher& self) {
             return std::pair(reinterpret_cast<uintptr_t>(self.kernel.module_handle()),
                              reinterpret_cast<uintptr_t>(self.kernel.function_handle()));
           })
      .def("close", [](Launcher& self) { self.kernel.close(); });
}

}  // namespace jx
