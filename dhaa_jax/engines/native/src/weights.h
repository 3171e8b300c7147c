// A model's weights at one head count, quantised and packed for one kernel.
#pragma once

#include <memory>
#include <optional>
#include <variant>
#include <vector>

#include "kernel.h"
#include "memory.h"

namespace dhaa {

// The quantisation step for a set of weights, given the largest magnitude among them.
inline float weight_scale(float largest) { return std::max(largest, 1e-20f) / kMaxWeight; }

// Rounds a weight that is already divided by its step.
inline int32_t round_weight(float weight) {
  // The weight is made positive so that truncation rounds it. Clamping also turns NaN into an
  // integer.
  const float clamped = std::min(std::max(0.0f, weight + (kMaxWeight + 0.5f)), 2.0f * kMaxWeight);
  return static_cast<int32_t>(clamped) - kMaxWeight;
}

enum class Element { kFloat32, kFloat16, kInt8 };

// A view of a matrix in the type that it is stored in. Each row is contiguous.
struct Matrix {
  const void* values;
  Element element;
  size_t rows, columns;
  size_t stride;       // the elements from one row to the next
  const float* steps;  // [rows], by which the values of an int8 matrix are multiplied
  const float* column_steps = nullptr;  // [columns], by which they are multiplied too; or null

  static Matrix of(const float* values, size_t rows, size_t columns) {
    return {values, Element::kFloat32, rows, columns, columns, nullptr};
  }

  // One row in float32. It is widened into `scratch`, which has room for it, if it needs to be.
  const float* row(size_t index, float* scratch) const;
  void prefetch(size_t index) const;
};

// For each place along one side of a linear map, the matrix's index that goes there, or -1 for
// zeros. An empty order leaves that side as it is.
using Order = std::vector<int32_t>;

// factor * (x @ weights + bias), in seven bits with a scale for each output. Copies share memory.
class Linear {
 public:
  // `weights` is [inputs][outputs], and `bias` has a value for each of its columns.
  Linear(const Kernel& kernel, const Matrix& weights, const float* bias, Order input_order = {},
         Order output_order = {}, float factor = 1);

  // `stride` is the number of floats from one row of `out` to the next.
  void apply(const QuantisedRows& rows, Store store, float* out, size_t stride) const;
  PackedMatrix matrix() const;
  // The same map, with a second copy of its weights for inputs that are mostly zeros.
  Linear for_sparse_inputs() const;
  void require_shape(const Kernel& kernel, size_t inputs, size_t outputs) const;

  size_t inputs() const { return inputs_; }
  size_t outputs() const { return outputs_; }

 private:
  // The arrays of a `PackedMatrix`.
  struct Packed {
    std::shared_ptr<int8_t> values;
    Buffer<float> scales, sums, biases;
    std::vector<uint8_t> small_panels;
    Buffer<int32_t> column_terms;
  };

  const Kernel* kernel_;
  size_t inputs_, outputs_;
  std::shared_ptr<const Packed> packed_;
  std::shared_ptr<int8_t> by_unit_;
};

// A norm's scale or, for a layer norm that follows the residual sum, its scale and then its shift.
using Norm = Buffer<float>;

// The heads' features are in the order of `groups`, and `query` holds the 1 / sqrt(E). If there is
// a `relative` bias, the groups' tables follow each other: [2 * max_distance + 1][lanes], where
// each lane has the bias of its head.
struct Attention {
  Norm norm;
  Linear query, key, value, out;
  std::vector<HeadGroup> groups;
  Buffer<float> relative;
  size_t inner = 0, max_distance = 0;  // the features of all groups, and the furthest distance
};

// An SSRU, which a decoder may have in place of self-attention.
struct Recurrence {
  Norm norm;
  Linear candidate, forget;
};

struct Layer {
  std::variant<Attention, Recurrence> self;
  std::optional<Attention> cross_attention;
  Norm feed_norm;
  Linear up, down;
  std::optional<Linear> gate;
};

// The encoder or the decoder.
struct Stack {
  // Checks that all shapes fit together, and pads the norms.
  Stack(const Kernel& kernel, std::vector<Layer> layers, bool post_norm, Norm final_norm);

  const Kernel* kernel;
  std::vector<Layer> layers;
  bool post_norm;   // a layer norm follows each sublayer; otherwise an RMS norm precedes it
  Norm final_norm;  // the RMS norm after the last layer, unless `post_norm`
  size_t width = 0;
  // The floats that a token takes up in the cache of the widest layer's self-attention, and in that
  // of its cross-attention. A key and a value take half a float a feature, and an SSRU's state one.
  size_t self_size = 0, cross_size = 0;
};

}  // namespace dhaa
