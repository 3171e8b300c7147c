// The arithmetic that is compiled once for each instruction set.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace dhaa {

// Every row is padded with zeros to a multiple of the widest vector's lanes.
constexpr size_t kPad = 16;
constexpr size_t round_up(size_t count, size_t unit) { return (count + unit - 1) / unit * unit; }
constexpr size_t padded(size_t count) { return round_up(count, kPad); }

// Activations and weights keep seven bits each. AVX2 can then add four products in 16 bits without
// saturating, and so every kernel gives the same integers.
constexpr int kMaxActivation = 127;
constexpr int kMaxWeight = 63;

// A quantised value q stands for low + step * q. Each row has its own range, so no row depends on
// its batch.
struct Range {
  float low, step;
};

struct QuantisedRows {
  const int8_t* values;  // [count][depth]
  const Range* ranges;
  size_t count;
  int8_t* scratch;  // `matmul_scratch` bytes, which a matmul may overwrite
};

constexpr size_t matmul_scratch(size_t rows, size_t depth) {
  return rows * (depth + sizeof(int32_t));
}

// A quantised weight q stands for its column's scale * q, and `sums` holds the sum of each column's
// q.
struct PackedMatrix {
  const int8_t* values;  // [width / lanes][depth / 4][lanes][4]; `lanes` columns are a panel
  const float *scales, *sums, *biases;
  size_t depth, width;
  const uint8_t* small_panels;  // [width / lanes], from `Kernel::is_small_panel`
  const int32_t* column_terms;  // [width], from `Kernel::column_terms` if the kernel has it
  const int8_t* by_unit;        // [depth][unit_stride(width)], from `Kernel::pack_by_unit`; or null
};

constexpr size_t unit_stride(size_t width) { return round_up(width, 4 * kPad); }

// A sparse matmul prefetches the weights of the active unit that is so far ahead.
constexpr size_t kUnitsAhead = 16;
constexpr size_t sparse_scratch(size_t rows, size_t depth) {
  return rows * (depth + 1) + kUnitsAhead;
}

// gain * x / sqrt(sum(x^2) / width + epsilon), where the width leaves out the padding.
struct RmsNorm {
  const float* gain;
  float width, epsilon;
};

enum class Store { kSet, kAdd, kRelu };

// A power of two of heads, interleaved: feature i belongs to head i % heads. Each lane of a vector
// then stays with one head, and the heads' softmaxes run side by side.
struct HeadGroup {
  size_t heads, width;
};

// A group's width is a multiple of this, since two vectors of bfloat16 share the space of one.
constexpr size_t kGroupPad = 2 * kPad;
constexpr size_t kQueriesAtOnce = 4;

// One token's attention in one group of heads.
struct Query {
  const float* features;  // [group's width]
  const float* bias;      // [keys][lanes], added to the scores; or null
  float* out;             // [group's width]
  float* key_weights;     // [keys], to which some heads' softmax weights are added; or null
};

// One attention block's keys and values: at these offsets in each of `count` cache entries.
struct KeysValues {
  const float* const* entries;
  size_t count, key, value;
};

// The output layer's pieces are padded to a multiple of the bits in the widest vector.
constexpr size_t kPiecePad = 32 * kPad;
// An estimate of a logit is a 16-bit integer. This one marks a piece that is not to be listed.
constexpr int16_t kNoEstimate = INT16_MIN;
// The pieces are taken in strips of this many vectors of estimates, which is one vector of bits.
constexpr size_t kStripVectors = 16;
// A threshold is chosen from the maxima of this many buckets of pieces.
constexpr size_t kBuckets = 256;

// One row's estimates. Those of the next row are `estimate_stride` and `maxima_count` further on.
struct Estimates {
  int16_t* values;  // [width]
  int16_t* maxima;  // [maxima_count(width)], of each lane of each strip; then `kNoEstimate`
  size_t width;
};

// An odd multiple of the padding spreads the rows over the sets of the processor's cache.
constexpr size_t estimate_stride(size_t width) { return width | kPiecePad; }
constexpr size_t maxima_count(size_t width) { return round_up(width / kStripVectors, kBuckets); }

// A state's features vote in blocks: so many of its lowest, and as many of its highest.
constexpr size_t kBlockPairs = 8;
// A block's votes count 1, 2 or 4 times, and the votes up to each level must fit 8, 9 and 10 bits.
constexpr size_t kVoteLevels = 3;

// The signs of the output table, with one bit for each weight that is 1 if the weight is positive.
// In a strip, the piece in lane i of vector v has bit v / 2 of byte 2 * i + v % 2.
struct SignSketch {
  const uint8_t* signs;                // [strips][depth][4 * lanes]
  const int16_t *magnitudes, *biases;  // [width]
  size_t depth;
  size_t blocks[kVoteLevels];  // blocks[i] blocks count 2^i times; the most extreme count most

  size_t pairs() const { return kBlockPairs * (blocks[0] + blocks[1] + blocks[2]); }
};

// What one state needs of a sketch. With a * b for the rounded a b / 2^15, a piece's estimate is
//     32 (votes for - votes against) * magnitude * scale + bias * bias_scale
struct SketchQuery {
  // The pairs that vote, the least extreme first. Each has the place in a strip of its high
  // feature's signs, in its lower half, and that of its low feature's in its upper half. A place is
  // in units of 8 bytes. Loads limit the kernels' speed, so one load fetches four places.
  const uint32_t* pairs;
  int16_t scale, bias_scale;
};

struct Kernel {
  const char* name;
  size_t lanes;  // the floats in a vector, which is the most heads in a group

  // Quantises rows, after `norm` if there is one.
  void (*quantise)(const float* x, size_t rows, size_t depth, const RmsNorm* norm, int8_t* values,
                   Range* ranges);
  // Stores rows @ matrix + biases, with `stride` floats from one row of `out` to the next.
  void (*matmul)(const QuantisedRows& rows, const PackedMatrix& matrix, Store store, float* out,
                 size_t stride);
  // Whether `matmul` can take a faster path through one panel of a packed matrix, because no
  // activations can make a sum of eight of its products overflow 16 bits.
  bool (*is_small_panel)(const int8_t* panel, size_t depth);
  // Stores what `matmul` subtracts from the sums of each column of a panel. Most kernels have none.
  void (*column_terms)(const int8_t* panel, size_t depth, int32_t* terms);
  // Copies a matrix into the layout that `add_sparse_matmul` reads.
  void (*pack_by_unit)(const PackedMatrix& matrix, int8_t* by_unit);
  // Adds rows @ matrix + biases to `out` if the rows are mostly zeros, and tells whether it did.
  // `scratch` holds `sparse_scratch` values.
  bool (*add_sparse_matmul)(const QuantisedRows& rows, const PackedMatrix& matrix,
                            uint32_t* scratch, float* out, size_t stride);
  // Rounds a multiple of `kGroupPad` floats into half as many, in the order that `attend` reads.
  void (*to_bfloat16)(const float* x, size_t count, float* out);
  // softmax(query . keys) values, in each head of each query. `scratch` holds
  // padded(keys) * kQueriesAtOnce * lanes floats. The first `summed_heads` heads go to
  // `key_weights`.
  void (*attend)(const Query* queries, size_t count, const KeysValues& memory, HeadGroup group,
                 float* scratch, size_t summed_heads);
  // One step of an SSRU: with g = sigmoid(gate), state = g * previous + (1 - g) * state, and then
  // x += relu(state). A null `previous` is zeros.
  void (*recur)(const float* gate, const float* previous, float* state, float* x, size_t count);
  // x *= sigmoid(linear * x + cubic * x^3), which is swish or, nearly, GELU.
  void (*swish)(float* x, size_t count, float linear, float cubic);
  // x *= (1 + erf(x / sqrt(2))) / 2, which is GELU.
  void (*gelu)(float* x, size_t count);
  // x = scale * (x - mean) / sqrt(variance + epsilon) + shift, in rows that are `width` wide before
  // padding. `scale_shift` is [2][width], and the padding is zero before and after.
  void (*layer_norm)(float* x, size_t rows, size_t width, const float* scale_shift, float epsilon);
  // sum(exp(x - shift)).
  float (*sum_exp)(const float* x, size_t count, float shift);
  // Stores each query's estimates of the logits.
  void (*estimate_logits)(const SketchQuery* queries, size_t count, const SignSketch& sketch,
                          const Estimates& out);
  // Stores estimates that are in the order of one row of exact logits, though some may tie.
  void (*round_logits)(const float* logits, const Estimates& out);
  // The highest threshold that at least `wanted` buckets reach, but never `kNoEstimate`.
  int16_t (*threshold_for)(const Estimates& estimates, size_t wanted);
  // Lists the pieces whose estimates reach a threshold, and counts them. `pieces` has room for
  // twice the width.
  size_t (*pieces_at_least)(const Estimates& estimates, int16_t threshold, int32_t* pieces);
  // sum(2^((estimate - top) * unit / 128)), with each term right to 4%. No estimate is above `top`.
  float (*sum_estimates)(const Estimates& estimates, int16_t top, int16_t unit);
  // products[i] = state . table[rows[i]], for a `depth` that is a multiple of 64.
  void (*dot_rows)(const int8_t* state, const int8_t* table, size_t depth, const int32_t* rows,
                   size_t count, float* products);
};

// The kernels that this processor can run, fastest first.
std::vector<const Kernel*> available_kernels();

}  // namespace dhaa
