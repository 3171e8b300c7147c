// The Transformer's forward pass: the C++ counterpart of dhaa_jax/network/transformer.py.
#pragma once

#include "weights.h"

namespace dhaa {

enum class Activation { kRelu, kGelu, kGeluTanh, kSwish };

// The tables and the output layer, which all head counts share. The caller owns the tables.
struct Embedding {
  const Kernel* kernel;
  const float* tokens;     // [vocab_size][width]
  const float* positions;  // [max_positions][width]
  size_t vocab_size, max_positions, width;
  Linear output;    // gives logits for the first ids, or for all
  size_t batching;  // multiplies the sizes of batches, for weights that no cache holds
};

struct Network {
  const Embedding& embedding;
  const Stack &encoder, &decoder;
  Activation activation;
  float epsilon;
  size_t alignment_layer;  // the decoder layer whose cross-attention is reported
  bool guided;             // whether only its first head is reported, or the mean of its heads

  void validate() const;
};

// The cache entries that one row attends to. An entry holds a token's key and value in each layer,
// or the state of the layer's SSRU after that token.
struct Context {
  const float* const* entries;
  size_t count;
};

// One token on its way through a stack. `self` includes the token's own entry.
struct Row {
  int32_t token;
  size_t position;
  Context self, source;
  float* attention = nullptr;  // [source.count], for the alignment layer's weights; or null
};

// One thread's memory. It is kept between calls, since fresh pages would cost a tenth of the time.
// Every row is padded to a multiple of `kPad`.
struct Workspace {
  Arena cache;                  // a batch's keys and values, for the decoder's attention
  Buffer<float> encoder_cache;  // [rows][2 * inner], one encoder layer's keys and values
  Buffer<float> residual;       // [rows][width], the stream that each sublayer adds to
  Buffer<float> query;          // [rows][inner]
  Buffer<float> scores;         // [keys][heads], of one row in one group of heads
  Buffer<float> attended;       // [rows][inner], the weighted sums of values
  Buffer<float> hidden, gate;   // [rows][units], inside the feed-forward network or the SSRU
  Buffer<float> logits;         // [rows][the output layer's width]
  Buffer<int8_t> quantised;     // [rows][depth], the next matmul's input
  Buffer<Range> ranges;         // [rows], the scales of `quantised`
};

// Runs a network in a workspace. What a call returns points into that workspace: decoder states
// last until the next `encode` or `decode`, and logits until the next `logits`.
class Forward {
 public:
  Forward(const Network& network, Workspace& workspace);

  // The floats in one of the decoder's cache entries.
  size_t entry_size() const { return network_.decoder.self_size; }

  // Encodes sentences, and appends the entry that cross-attention reads for each of their tokens.
  void encode(const std::vector<const std::vector<int32_t>*>& sources,
              std::vector<const float*>& entries);

  // Takes one step for each row, and returns their states. It fills in their consecutive `entries`.
  QuantisedRows decode(const std::vector<Row>& rows, float* entries);

  // The logits of `count` rows of the states from `first` on, each padded to a multiple of `kPad`.
  float* logits(const QuantisedRows& states, size_t first, size_t count);

 private:
  QuantisedRows run(const Stack& stack, const std::vector<Row>& rows, float* entries,
                    size_t entry_size);
  QuantisedRows quantise(const float* x, size_t rows, size_t depth, const Norm* gain = nullptr);
  void layer_norm(float* x, size_t rows, const Norm& norm) const;
  void attend(const Attention& block, const QuantisedRows& input, const std::vector<Row>& rows,
              Context Row::* context, size_t offset, float* x, bool report_weights = false);
  void recur(const Recurrence& block, const QuantisedRows& input, const std::vector<Row>& rows,
             float* entries, size_t entry_size, size_t offset, float* x);
  void feed_forward(const Layer& layer, const QuantisedRows& input, float* x);

  const Network& network_;
  const Kernel& kernel_;
  Workspace& workspace_;
  const size_t stride_;  // the model's width, padded
};

}  // namespace dhaa
