// The Transformer's forward pass: the twin of dhaa_jax/network/transformer.py.
#pragma once

#include "weights.h"

namespace dhaa {

enum class Activation { kRelu, kGelu, kGeluTanh, kSwish };

// What all head counts of a model share. The tables belong to the caller.
struct Embedding {
  const Kernel* kernel;
  const float* tokens;     // [vocab_size][width]
  const float* positions;  // [max_positions][width]
  size_t vocab_size, max_positions, width;
  Linear output;
  size_t batching;  // multiplies the sizes of batches, for weights that no cache holds
};

struct Network {
  const Embedding& embedding;
  const Stack &encoder, &decoder;
  Activation activation;
  float epsilon;

  void validate() const;
};

// The cache entries that one row attends to. An entry holds a token's key and value in each layer.
struct Context {
  const float* const* entries;
  size_t count;
};

// One token on its way through a stack. `own` includes its own entry.
struct Row {
  int32_t token;
  size_t position;
  Context own, source;
};

// One thread's memory, which it keeps from call to call: fresh pages would cost a tenth of the
// time.
struct Workspace {
  Arena cache;
  Buffer<float> x, query, attended, hidden, gate, scores, encoder_cache, logits;
  Buffer<int8_t> values;
  Buffer<Range> ranges;
};

class Forward {
 public:
  Forward(const Network& network, Workspace& workspace);

  // The floats in one of the decoder's cache entries.
  size_t entry_size() const { return decoder_.own_size; }

  // Encodes sentences, and appends the entry that cross-attention reads for each of their tokens.
  void encode(const std::vector<const std::vector<int32_t>*>& sources,
              std::vector<const float*>& entries);

  // Takes one step for each row. It fills in their new `entries`, which lie one after another.
  void decode(const std::vector<Row>& rows, float* entries);

  // The logits of some rows of the last step, each padded to `padded(vocab_size)`.
  float* logits(size_t first, size_t count);

 private:
  void run(const Stack& stack, const std::vector<Row>& rows, float* entries, size_t entry_size);
  QuantisedRows quantise(const float* x, size_t depth, const Norm* gain = nullptr);
  QuantisedRows enter(const Stack& stack, const Norm& norm);
  void leave(const Stack& stack, const Norm& norm);
  void attend(const Attention& block, const QuantisedRows& input, const std::vector<Row>& rows,
              Context Row::* context, size_t offset);
  void feed_forward(const Layer& layer, const QuantisedRows& input);

  const Network& network_;
  const Kernel& kernel_;
  const Stack& decoder_;
  Workspace& w_;
  const size_t width_;  // padded
  size_t rows_ = 0;
  QuantisedRows output_{};  // the last stack's, after its norm
};

}  // namespace dhaa
