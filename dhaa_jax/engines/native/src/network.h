// The Transformer's forward pass: the C++ counterpart of dhaa_jax/model/network/transformer.py.
#pragma once

#include "output.h"
#include "weights.h"

namespace dhaa {

enum class Activation { kRelu, kGelu, kGeluTanh, kSwish };

// The tables and the output layer, which all head counts share. The caller owns them.
struct Embedding {
  Matrix tokens;           // [vocabulary][width]
  const float* positions;  // [max_positions][width]
  size_t max_positions;
  const OutputLayer& output;  // gives logits for the first ids, or for all
  size_t batch_factor;        // multiplies the sizes of batches, for weights that no cache holds
};

struct Network {
  const Embedding& embedding;
  const Stack &encoder, &decoder;
  Activation activation;
  float epsilon;           // of every norm
  size_t alignment_layer;  // the decoder layer whose cross-attention is reported
  bool guided;             // whether only its first head is reported, or the mean of its heads
  bool coarse_estimates;   // see output.h

  void validate() const;
};

// One sentence's entries in the decoder's cache. An entry belongs to one token. For each layer it
// holds the token's key and value in bfloat16, or the state of the layer's SSRU after the token.
// Entries lie in pages of [layers][kEntries][size], so that attention reads memory in long runs.
class CachePages {
 public:
  CachePages(PagePool& pool, size_t size) : pool_(pool), size_(size) {}
  CachePages(const CachePages&) = delete;
  ~CachePages() {
    for (float* page : pages_) pool_.give_back(page);
  }

  float* take() {
    if (used_ % kEntries == 0) pages_.push_back(pool_.take());
    return pages_.back() + used_++ % kEntries * size_;
  }

  // The floats from the start of an entry to a layer's part of it.
  static size_t offset(size_t layer, size_t size) { return layer * kEntries * size; }

  // The floats in a page that can serve a decoder's self-attention or its cross-attention.
  static size_t page_size(const Stack& decoder) {
    return offset(decoder.layers.size(), std::max(decoder.self_size, decoder.cross_size));
  }

 private:
  static constexpr size_t kEntries = 8;
  PagePool& pool_;
  std::vector<float*> pages_;
  size_t size_, used_ = 0;
};

// A sentence to encode, and where each token's keys and values for cross-attention go.
struct EncoderInput {
  const int32_t* tokens;
  float* const* entries;
  size_t count;
};

// The cache entries that one row attends to.
struct Context {
  const float* const* entries;
  size_t count;
};

// One token on its way through a stack.
struct Row {
  int32_t token;
  size_t position;
  float* entry;                // the token's own cache entry, which the pass fills in
  Context self;                // its sentence or, in the decoder, its past; `entry` is among them
  Context source;              // the encoded source, in the decoder
  float* attention = nullptr;  // [source.count], for the alignment layer's weights; or null
};

// One thread's memory. It is kept between calls, since fresh pages would cost a tenth of the time.
// `rows` counts the tokens in one pass, `inner` the features of a block's heads, and `units` the
// feed-forward units. Every row is padded to a multiple of `kPad`.
struct Workspace {
  PagePool cache;               // the cache entries of the sentences that are being decoded
  Buffer<float> encoder_cache;  // [rows][inner], the entries of the encoder layer that is running
  Buffer<float> residual;       // [rows][width], the stream x that each sublayer adds to
  Buffer<int8_t> quantised;     // [rows][depth], the next matmul's input
  Buffer<Range> ranges;         // [rows], the scales of `quantised`
  Buffer<int8_t> scratch;       // for a matmul's own use
  Buffer<float> projected;      // [rows][inner], keys or values on their way to the cache; queries
  Buffer<float> scores;         // [keys][kQueriesAtOnce][lanes], in one group of heads
  Buffer<float> attended;       // [rows][inner], the weighted sums of values
  Buffer<float> hidden;         // [rows][units], the feed-forward activations; an SSRU's states
  Buffer<float> gate;           // [rows][units], what multiplies `hidden`; an SSRU's forget gate
  Buffer<uint32_t> active;      // [rows][units], where each row of `hidden` is not zero
  OutputWorkspace output;
};

// Runs a network in a workspace. It has a function for each sublayer, with that one's equation.
class Forward {
 public:
  Forward(const Network& network, Workspace& workspace);

  // Encodes sentences, and fills in their entries.
  void encode(const std::vector<EncoderInput>& sources);

  // Takes one step for each row, whose `entry` is from `CachePages`. The states that it
  // returns point into the workspace, and last until the next `encode` or `decode`.
  QuantisedRows decode(const std::vector<Row>& rows);

 private:
  QuantisedRows run(const Stack& stack, const std::vector<Row>& rows);
  QuantisedRows quantise(const float* x, size_t rows, size_t depth, const Norm* gain = nullptr);
  void embed(const std::vector<Row>& rows, float* x) const;
  void cache_keys_values(const Attention& block, const QuantisedRows& input,
                         const std::vector<Row>& rows, size_t offset);
  void attend(const Attention& block, const QuantisedRows& input, const std::vector<Row>& rows,
              Context Row::* context, size_t offset, bool report_weights, float* x);
  void recur(const Recurrence& block, const QuantisedRows& input, const std::vector<Row>& rows,
             size_t offset, float* x);
  void feed_forward(const Layer& layer, const QuantisedRows& input, float* x);

  const Network& network_;
  const Kernel& kernel_;
  Workspace& workspace_;
  const size_t width_, stride_;  // the model's width, and that padded
};

}  // namespace dhaa
