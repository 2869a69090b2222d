#include "ffi/launch_handler.h"

#include <algorithm>
#include <bit>
#include <exception>
#include <memory>
#include <utility>

#include "ffi/attributes.h"
#include "ffi/formulas.h"
#include "ffi/graph_recorder.h"
#include "runtime/call_site.h"
#include "xla/ffi/api/ffi.h"

namespace jx {
namespace {

namespace ffi = xla::ffi;

// What the widest vector load needs.
constexpr uint32_t kVectorAlignment = 16;

struct LaunchState {
  static inline ffi::TypeId id = {};

  std::string name;
  std::vector<uint32_t> in_place;  // pairs of an operand and the result that updates it
  uint32_t alignment;
  bool has_formulas;  // and so a last operand that is not the kernel's
  CallSite site;
};

XLA_FFI_TypeInfo state_info = ffi::MakeTypeInfo<LaunchState>();

// `items` are pointers or tensor maps.
template <typename Item>
void read_addends(AttributeReader& reader, std::string_view name, std::vector<Item>& items) {
  if (!reader.has(name)) return;
  const std::vector<int64_t> addends = reader.signed_numbers(name);
  if (addends.size() != items.size()) throw LaunchError("the pointer lists differ in length");
  for (size_t i = 0; i < items.size(); ++i) items[i].addend = addends[i];
}

LaunchPlan read_plan(AttributeReader& reader) {
  LaunchPlan plan;
  plan.grid = reader.extent("grid");
  plan.block = reader.extent("block");
  plan.shared_bytes = reader.number("shared_memory");
  plan.params = reader.bytes("params");
  plan.param_sizes = reader.numbers("param_sizes");
  if (reader.has("pointer_offsets")) {
    const std::vector<uint32_t> offsets = reader.numbers("pointer_offsets");
    const std::vector<uint32_t> buffers = reader.numbers("pointer_buffers");
    if (offsets.size() != buffers.size()) throw LaunchError("the pointer lists differ in length");
    for (size_t i = 0; i < offsets.size(); ++i) plan.pointers.push_back({offsets[i], buffers[i]});
  }
  if (reader.has("tensor_maps"))
    plan.tensor_maps = TensorMap::read_all(reader.wide_numbers("tensor_maps"));
  read_addends(reader, "pointer_addends", plan.pointers);
  read_addends(reader, "tensor_map_addends", plan.tensor_maps);
  if (reader.has("cleared_bits")) plan.cleared_bits = reader.numbers("cleared_bits");
  if (reader.has("cluster")) plan.cluster = reader.extent("cluster");
  plan.cooperative = reader.has("cooperative") && reader.number("cooperative") != 0;
  plan.pdl = reader.has("pdl") && reader.number("pdl") != 0;
  plan.pdl_in_graphs = reader.has("uses_pdl") && reader.flag("uses_pdl");
  return plan;
}

std::vector<VariableCopy> read_copies(AttributeReader& reader, const std::string& kind) {
  if (!reader.has(kind + "_symbols")) return {};
  const std::vector<std::string> symbols = reader.words(kind + "_symbols");
  const std::vector<uint32_t> buffers = reader.numbers(kind + "_buffers");
  const std::vector<int64_t> bytes = reader.wide_numbers(kind + "_bytes");
  if (buffers.size() != symbols.size() || bytes.size() != symbols.size()) {
    throw LaunchError("the " + kind + " lists differ in length");
  }
  std::vector<VariableCopy> copies;
  for (size_t i = 0; i < symbols.size(); ++i) copies.push_back({symbols[i], buffers[i], bytes[i]});
  return copies;
}

Tables read_tables(AttributeReader& reader) {
  Tables tables;
  if (reader.has("address_tables")) {
    tables.addresses = TableEntry::read_all(reader.signed_numbers("address_tables"));
  }
  if (reader.has("table_maps")) {
    tables.maps =
        TableMap::read_all(reader.wide_numbers("table_maps"), reader.numbers("table_map_results"));
  }
  return tables;
}

Staging read_staging(AttributeReader& reader) {
  return {read_tables(reader), read_copies(reader, "constant"), read_copies(reader, "output")};
}

uint32_t read_alignment(AttributeReader& reader) {
  const uint32_t bytes = reader.has("alignment") ? reader.number("alignment") : kVectorAlignment;
  if (!std::has_single_bit(bytes)) throw LaunchError("the alignment is not a power of two");
  return bytes;
}

std::optional<Batch> read_batch(AttributeReader& reader) {
  if (!reader.has("batch_strides")) return std::nullopt;
  Batch batch;
  if (reader.has("batch_inner_sizes")) batch.inner_sizes = reader.numbers("batch_inner_sizes");
  batch.strides = reader.wide_numbers("batch_strides");
  batch.is_fused = reader.number("batch_is_fused") != 0;
  return batch;
}

// The last operand is empty, and its other axes are the symbolic sizes.
void read_formulas(AttributeReader& reader, ffi::RemainingArgs operands,
                   ffi::RemainingRets results) {
  const LaunchError hidden("XLA does not show its symbolic sizes");
  std::vector<std::span<const int64_t>> shapes;
  const auto add = [&](auto axes) { shapes.emplace_back(axes.begin(), axes.size()); };
  for (size_t i = 0; i < operands.size(); ++i) {
    const auto operand = operands.get<ffi::AnyBuffer>(i);
    if (!operand.has_value()) throw hidden;
    add(operand->dimensions());
  }
  if (shapes.empty() || shapes.back().empty()) throw hidden;
  const auto sizes = shapes.back().subspan(1);
  shapes.pop_back();
  for (size_t i = 0; i < results.size(); ++i) {
    auto result = results.get<ffi::AnyBuffer>(i);
    if (!result.has_value()) throw hidden;
    add((*result)->dimensions());
  }
  apply_formulas(reader.bytes("formulas"), sizes, shapes, reader);
}

CallSite read_site(AttributeReader& reader) {
  Image image{reader.bytes("cubin"), reader.bytes("ptx")};
  std::string symbol = reader.bytes("symbol");
  std::vector<std::string> variables = reader.words("variables");
  LaunchPlan plan = read_plan(reader);
  std::optional<Batch> batch = read_batch(reader);
  Staging staging = read_staging(reader);
  if (std::ranges::count(plan.grid, 0u) != 0 || (batch && batch->is_empty())) {
    // A symbolic size can leave nothing to run, and XLA cannot put an empty capture in a graph.
    plan = LaunchPlan();
    plan.grid = plan.block = {1, 1, 1};
    return CallSite(empty_kernel("nothing"), "nothing", {}, std::move(plan));
  }
  return CallSite(std::move(image), std::move(symbol), std::move(variables), std::move(plan),
                  std::move(batch), std::move(staging));
}

// Runs when XLA compiles or deserialises a program, perhaps with no GPU.
ffi::ErrorOr<std::unique_ptr<LaunchState>> instantiate(ffi::RemainingArgs operands,
                                                       ffi::RemainingRets results,
                                                       ffi::Dictionary attributes) {
  std::string subject = "jaxcuda_ext cannot read this kernel call: ";
  try {
    AttributeReader reader(attributes);
    if (reader.has("formulas")) {
      subject = "jaxcuda_ext: kernel " + reader.bytes("name") + ", at these sizes: ";
      read_formulas(reader, operands, results);
    }
    std::unique_ptr<LaunchState> state(new LaunchState{
        reader.bytes("name"),
        reader.has("in_place") ? reader.numbers("in_place") : std::vector<uint32_t>{},
        read_alignment(reader), reader.has("formulas"), read_site(reader)});
    reader.refuse_unread();
    state->site.preload();
    return state;
  } catch (const std::exception& error) {
    return ffi::Unexpected(ffi::Error::InvalidArgument(subject + error.what()));
  }
}

void* address_of(const ffi::AnyBuffer& buffer, uint32_t alignment) {
  void* address = buffer.untyped_data();
  // A misaligned vector access would cost the user the whole context.
  if (reinterpret_cast<uintptr_t>(address) % alignment != 0 && buffer.element_count() != 0) {
    throw LaunchError("XLA passed an array that is not " + std::to_string(alignment) +
                      "-byte aligned. Pass a copy of it.");
  }
  return address;
}

// Gives a result its operand's values, where XLA has not made them one buffer.
void seed_results(std::span<const uint32_t> in_place, CUstream stream, ffi::RemainingArgs operands,
                  ffi::RemainingRets results) {
  for (; in_place.size() >= 2; in_place = in_place.subspan(2)) {
    auto from = operands.get<ffi::AnyBuffer>(in_place[0]);
    auto to = results.get<ffi::AnyBuffer>(in_place[1]);
    if (!from.has_value() || !to.has_value() || from->size_bytes() != (*to)->size_bytes()) {
      throw LaunchError("an operand does not match the result that updates it");
    }
    if (from->untyped_data() == (*to)->untyped_data() || from->size_bytes() == 0) continue;
    ScopedContext scope(context_of(stream));
    check(driver().MemcpyAsync(reinterpret_cast<CUdeviceptr>((*to)->untyped_data()),
                               reinterpret_cast<CUdeviceptr>(from->untyped_data()),
                               from->size_bytes(), stream),
          "copying an array that the kernel updates");
  }
}

// Calls use(the addresses of the operands and then the results, the batch's outermost size).
template <typename Use>
ffi::Error with_buffers(const LaunchState& state, ffi::RemainingArgs operands,
                        ffi::RemainingRets results, Use use) {
  try {
    thread_local std::vector<void*> buffers;
    buffers.clear();
    for (size_t i = 0; i + state.has_formulas < operands.size(); ++i) {
      auto operand = operands.get<ffi::AnyBuffer>(i);
      if (!operand.has_value()) return operand.error();
      buffers.push_back(address_of(*operand, state.alignment));
    }
    // Read from the buffers, because XLA may have split the batch over devices.
    int64_t outer_size = 1;
    for (size_t i = 0; i < results.size(); ++i) {
      auto result = results.get<ffi::AnyBuffer>(i);
      if (!result.has_value()) return result.error();
      buffers.push_back(address_of(**result, state.alignment));
      if (const auto axes = (*result)->dimensions(); axes.size() > 0) outer_size = axes[0];
    }
    use(std::span<void* const>(buffers), outer_size);
    return ffi::Error::Success();
  } catch (const std::exception& error) {
    return ffi::Error::Internal("jaxcuda_ext: kernel " + state.name + ": " + error.what());
  }
}

ffi::Error execute(LaunchState* state, int32_t device, CUstream stream, ffi::RemainingArgs operands,
                   ffi::RemainingRets results, ffi::Dictionary) {
  return with_buffers(*state, operands, results, [&](auto buffers, int64_t outer_size) {
    seed_results(state->in_place, stream, operands, results);
    state->site.run(device, stream, buffers, outer_size);
  });
}

ffi::Error record(LaunchState* state, int32_t device, CUstream stream, ffi::RemainingArgs operands,
                  ffi::RemainingRets results, ffi::Dictionary, GraphRecorder graph) {
  return with_buffers(*state, operands, results, [&](auto buffers, int64_t outer_size) {
    const auto launch = state->site.as_single_launch(device, stream, buffers, outer_size);
    if (launch && state->in_place.empty()) {
      graph.record(state->name, *launch);
    } else {
      graph.request_capture();
    }
  });
}

auto bind_call() {
  return ffi::Ffi::Bind()
      .Ctx<ffi::State<LaunchState>>()
      .Ctx<ffi::DeviceOrdinal>()
      .Ctx<ffi::PlatformStream<CUstream>>()
      .RemainingArgs()
      .RemainingRets()
      .Attrs();
}

// There is no initialize stage: XLA would call it for every site on every run, graph or not.
XLA_FFI_DEFINE_HANDLER(kInstantiate, instantiate,
                       ffi::Ffi::BindInstantiate().RemainingArgs().RemainingRets().Attrs());
XLA_FFI_DEFINE_HANDLER(kExecute, execute, bind_call(), {ffi::Traits::kCmdBufferCompatible});
XLA_FFI_DEFINE_HANDLER(kExecuteOutsideGraphs, execute, bind_call());
XLA_FFI_DEFINE_HANDLER(kRecord, record, bind_call().Ctx<GraphRecorder>(),
                       {ffi::Traits::kCmdBufferCompatible});

// The oldest headers cannot bind the record stage, but they decode its frame as an execute stage's.
XLA_FFI_Error* record_stage(XLA_FFI_CallFrame* frame) {
  XLA_FFI_CallFrame as_execute = *frame;
  as_execute.stage = XLA_FFI_ExecutionStage_EXECUTE;
  try {
    return kRecord(&as_execute);
  } catch (const XlaRefusal& refusal) {
    return refusal.error;
  }
}

}  // namespace

StatefulHandler launch_handler() {
  return {kInstantiate, kExecute,         kExecuteOutsideGraphs,
          record_stage, &LaunchState::id, &state_info};
}

}  // namespace jx
