#include "weights.h"

#include <cmath>
#include <cstring>
#include <numeric>
#include <utility>

namespace dhaa {
namespace {

// With no more inputs than this, a dot product fits in 32 bits.
constexpr size_t kMaxDepth = 1 << 17;

// Moves a finite float16's bits to their places in a float32, and corrects the exponent's bias.
float widen(uint16_t half) {
  const uint32_t bits = static_cast<uint32_t>(static_cast<int16_t>(half)) << 13 & 0x8fffe000u;
  float value;
  std::memcpy(&value, &bits, sizeof value);
  return value * 0x1p112f;
}

// Matrices share blocks of one huge page, since every step reads them all, and small pages would
// cost a miss in the TLB for every 4 KB. A block is freed with the last matrix in it.
std::shared_ptr<int8_t> allocate_weights(size_t bytes) {
  const auto allocate = [](size_t size) {
    const auto free = [size](int8_t* memory) {
      AlignedAllocator<int8_t>::deallocate(memory, size);
    };
    return std::shared_ptr<int8_t>(AlignedAllocator<int8_t>::allocate(size), free);
  };
  if (bytes < kHugePage / 64 || bytes > kHugePage) return allocate(bytes);
  static thread_local std::weak_ptr<int8_t> latest;
  static thread_local size_t used = 0;
  std::shared_ptr<int8_t> block = latest.lock();
  if (!block || used + bytes > kHugePage) latest = block = allocate(kHugePage), used = 0;
  used += bytes;
  return {block, block.get() + used - bytes};
}

// Fills in an empty order, checks a given one, and returns its length before padding it.
size_t pad_order(Order& order, size_t count) {
  if (order.empty()) {
    order.resize(count);
    std::iota(order.begin(), order.end(), 0);
  }
  for (const int32_t index : order) {
    require(index == -1 || static_cast<size_t>(index) < count, "an order is outside its matrix");
  }
  const size_t length = order.size();
  order.resize(padded(length), -1);
  return length;
}

}  // namespace

const float* Matrix::row(size_t index, float* scratch) const {
  const size_t start = index * stride, count = columns;
  if (element == Element::kFloat32) return static_cast<const float*>(values) + start;
  if (element == Element::kFloat16) {
    const uint16_t* halves = static_cast<const uint16_t*>(values) + start;
    for (size_t i = 0; i < count; ++i) scratch[i] = widen(halves[i]);
  } else {
    const int8_t* bytes = static_cast<const int8_t*>(values) + start;
    const float step = steps[index];
    for (size_t i = 0; i < count; ++i) scratch[i] = step * bytes[i];
    if (const float* factors = column_steps) {
      for (size_t i = 0; i < count; ++i) scratch[i] *= factors[i];
    }
  }
  return scratch;
}

void Matrix::prefetch(size_t index) const {
  const size_t size = element == Element::kFloat32 ? 4 : element == Element::kFloat16 ? 2 : 1;
  const char* start = static_cast<const char*>(values) + index * stride * size;
  for (size_t i = 0; i < columns * size; i += kCacheLine) __builtin_prefetch(start + i);
}

// Both passes read the matrix along its rows, so nothing is transposed.
Linear::Linear(const Kernel& kernel, const Matrix& weights, const float* bias, Order input_order,
               Order output_order, float factor)
    : kernel_(&kernel),
      inputs_(pad_order(input_order, weights.rows)),
      outputs_(pad_order(output_order, weights.columns)) {
  require(inputs_ >= 1 && inputs_ <= kMaxDepth && outputs_ >= 1,
          "a linear map needs an output, and from 1 to 131,072 inputs");
  const size_t depth = padded(inputs_), width = padded(outputs_), panel = kernel.lanes;
  const size_t columns = weights.columns;
  std::vector<float> scratch(columns), scales(columns), inverses(columns);
  for (size_t k = 0; k < weights.rows; ++k) {
    const float* row = weights.row(k, scratch.data());
    for (size_t c = 0; c < columns; ++c) scales[c] = std::max(scales[c], std::fabs(row[c]));
  }
  for (size_t c = 0; c < columns; ++c) inverses[c] = 1 / (scales[c] = weight_scale(scales[c]));

  const auto packed = std::make_shared<Packed>();
  int8_t* values = (packed->values = allocate_weights(depth * width)).get();
  std::vector<int32_t> sums(columns);
  std::vector<uint32_t> words(columns + 1);  // each column's four bytes, after a word of zeros
  for (size_t k = 0; k < depth; k += 4) {
    std::fill(words.begin(), words.end(), 0);
    for (size_t byte = 0; byte < 4; ++byte) {
      if (input_order[k + byte] < 0) continue;
      const float* row = weights.row(static_cast<size_t>(input_order[k + byte]), scratch.data());
      const uint32_t shift = 8 * static_cast<uint32_t>(byte);
      for (size_t c = 0; c < columns; ++c) {
        const int32_t value = round_weight(row[c] * inverses[c]);
        sums[c] += value;
        words[c + 1] |= (static_cast<uint32_t>(value) & 0xff) << shift;
      }
    }
    const uint32_t* word = words.data() + 1;
    for (size_t first = 0; first < width; first += panel) {
      int8_t* to = values + first * depth + k * panel;
      const int32_t* order = &output_order[first];
      for (size_t i = 0; i < panel; ++i) std::memcpy(to + 4 * i, word + order[i], 4);
    }
  }
  for (const int32_t index : output_order) {
    const size_t c = static_cast<size_t>(index);
    packed->scales.push_back(index < 0 ? 0 : factor * scales[c]);
    packed->sums.push_back(index < 0 ? 0 : static_cast<float>(sums[c]));
    packed->biases.push_back(index < 0 ? 0 : factor * bias[c]);
  }
  if (kernel.column_terms) packed->column_terms.resize(width);
  for (size_t first = 0; first < width; first += panel) {
    if (kernel.column_terms) {
      kernel.column_terms(values + first * depth, depth, &packed->column_terms[first]);
    }
    packed->small_panels.push_back(kernel.is_small_panel(values + first * depth, depth));
  }
  packed_ = packed;
}

PackedMatrix Linear::matrix() const {
  const auto& [values, scales, sums, biases, small_panels, column_terms] = *packed_;
  return {values.get(),        scales.data(),       sums.data(),
          biases.data(),       padded(inputs_),     padded(outputs_),
          small_panels.data(), column_terms.data(), by_unit_.get()};
}

Linear Linear::for_sparse_inputs() const {
  Linear copy = *this;
  copy.by_unit_ = allocate_weights(padded(inputs_) * unit_stride(outputs_));
  kernel_->pack_by_unit(matrix(), copy.by_unit_.get());
  return copy;
}

void Linear::apply(const QuantisedRows& rows, Store store, float* out, size_t stride) const {
  kernel_->matmul(rows, matrix(), store, out, stride);
}

void Linear::require_shape(const Kernel& kernel, size_t inputs, size_t outputs) const {
  require(kernel_ == &kernel, "the weights were packed for different kernels");
  require(inputs_ == inputs && outputs_ == outputs, "a linear map has the wrong shape");
}

Stack::Stack(const Kernel& packed_for, std::vector<Layer> all_layers, bool is_post_norm, Norm norm)
    : kernel(&packed_for),
      layers(std::move(all_layers)),
      post_norm(is_post_norm),
      final_norm(std::move(norm)) {
  require(!layers.empty(), "a stack needs a layer");
  width = layers[0].up.inputs();
  const auto pad_norm = [&](Norm& given) {
    require(given.size() == (post_norm ? 2 : 1) * width, "a norm has the wrong width");
    given.resize(std::max(given.size(), padded(width)));
  };
  const auto check = [&](Attention& block) {
    for (const auto [heads, features] : block.groups) {
      require(heads >= 1 && heads <= kernel->lanes && (heads & (heads - 1)) == 0,
              "a group's heads must be a power of two that fits a vector");
      require(features >= 1 && features <= kMaxDepth && features % kGroupPad == 0,
              "a group's width must be a multiple of 32");
      block.inner += features;
    }
    pad_norm(block.norm);
    for (const Linear* map : {&block.query, &block.key, &block.value}) {
      map->require_shape(*kernel, width, block.inner);
    }
    block.out.require_shape(*kernel, block.inner, width);
    if (const size_t size = block.relative.size()) {
      const size_t columns = block.groups.size() * kernel->lanes;
      block.max_distance = size / columns / 2;
      require(size == (2 * block.max_distance + 1) * columns, "a relative bias has the wrong size");
    }
    return block.inner;
  };
  for (Layer& layer : layers) {
    size_t size = padded(width);
    if (Recurrence* ssru = std::get_if<Recurrence>(&layer.self)) {
      require(layer.cross_attention.has_value(), "only a decoder's layer can be recurrent");
      pad_norm(ssru->norm);
      ssru->candidate.require_shape(*kernel, width, width);
      ssru->forget.require_shape(*kernel, width, width);
    } else {
      size = check(std::get<Attention>(layer.self));
    }
    self_size = std::max(self_size, size);
    if (layer.cross_attention) {
      require(layer.cross_attention->relative.empty(), "only self-attention has positions");
      cross_size = std::max(cross_size, check(*layer.cross_attention));
    }
    pad_norm(layer.feed_norm);
    layer.up.require_shape(*kernel, width, layer.down.inputs());
    if (layer.gate) layer.gate->require_shape(*kernel, width, layer.up.outputs());
    layer.down.require_shape(*kernel, layer.up.outputs(), width);
  }
  if (!post_norm) pad_norm(final_norm);
}

}  // namespace dhaa
