#include "runtime/tensor_map.h"

#include <type_traits>
#include <utility>

namespace jx {

std::vector<TensorMap> TensorMap::read_all(std::span<const int64_t> numbers) {
  const auto read = [&](auto& value) {
    using Value = std::remove_reference_t<decltype(value)>;
    if (numbers.empty() || !std::in_range<Value>(numbers.front())) {
      throw LaunchError("a tensor map is cut short or out of range");
    }
    value = static_cast<Value>(numbers.front());
    numbers = numbers.subspan(1);
  };
  std::vector<TensorMap> maps;
  while (!numbers.empty()) {
    TensorMap& map = maps.emplace_back();
    for (uint32_t* value : {&map.offset, &map.buffer, &map.data_type, &map.swizzle,
                            &map.l2_promotion, &map.nan_fill, &map.rank}) {
      read(*value);
    }
    if (map.rank < 1 || map.rank > kMaxRank) throw LaunchError("a tensor map has a bad rank");
    const auto read_axes = [&](auto& values) {
      for (size_t axis = 0; axis < map.rank; ++axis) read(values[axis]);
    };
    read_axes(map.sizes);
    read_axes(map.strides);
    read_axes(map.box);
    read_axes(map.element_strides);
  }
  return maps;
}

CUtensorMap TensorMap::encode(void* address) const {
  CUtensorMap map{};
  // The driver takes no stride for the innermost axis.
  check(driver().TensorMapEncodeTiled(&map, static_cast<CUtensorMapDataType>(data_type), rank,
                                      address, sizes.data(), strides.data() + 1, box.data(),
                                      element_strides.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
                                      static_cast<CUtensorMapSwizzle>(swizzle),
                                      static_cast<CUtensorMapL2promotion>(l2_promotion),
                                      static_cast<CUtensorMapFloatOOBfill>(nan_fill)),
        "encoding a tensor map");
  return map;
}

}  // namespace jx
