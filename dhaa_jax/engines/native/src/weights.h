// A model's weights at one head count, quantised and packed for one kernel.
#pragma once

#include <optional>
#include <vector>

#include "kernel.h"
#include "memory.h"

namespace dhaa {

// x @ weights + bias, with a scale for each output.
class Linear {
 public:
  // `weights` is [outputs][inputs].
  Linear(const Kernel& kernel, const float* weights, const float* bias, size_t inputs,
         size_t outputs);

  void apply(const QuantisedRows& rows, Store store, float* out, size_t stride) const;
  void require_shape(const Kernel& kernel, size_t inputs, size_t outputs) const;

  size_t inputs() const { return inputs_; }
  size_t outputs() const { return outputs_; }

 private:
  const Kernel* kernel_;
  size_t inputs_, outputs_;
  Buffer<int8_t> values_;
  Buffer<float> scales_, sums_, biases_;
};

// A norm's scale or, for a layer norm that follows the residual sum, its scale and then its shift.
using Norm = Buffer<float>;

// The heads' features are in the order of `groups`, and `query` holds the 1 / sqrt(E). If there is
// a `relative` bias, each group has its own in turn: [2 * reach + 1][heads], by a key's distance.
struct Attention {
  Norm norm;
  Linear query, key_value, out;
  std::vector<HeadGroup> groups;
  Buffer<float> relative;
  size_t inner = 0, reach = 0;  // the features of all groups, and the furthest distance
};

struct Layer {
  Attention self_attention;
  std::optional<Attention> cross_attention;
  Norm feed_norm;
  Linear up, down;
  std::optional<Linear> gate;
};

// The encoder or the decoder. Its norms follow the residual sums if it has no last `norm`.
struct Stack {
  // Checks that all shapes fit together, and pads the norms.
  Stack(const Kernel& kernel, std::vector<Layer> layers, Norm norm);

  bool norms_follow() const { return norm.empty(); }

  const Kernel* kernel;
  std::vector<Layer> layers;
  Norm norm;
  // The floats in a token's keys and values: over all layers' two kinds of attention, and at most.
  size_t width = 0, own_size = 0, cross_size = 0, widest = 0;
};

}  // namespace dhaa
