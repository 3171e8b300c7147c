#include "network.h"

#include <cmath>
#include <numeric>

namespace dhaa {

void Network::validate() const {
  for (const Stack* stack : {&encoder, &decoder}) {
    require(stack->kernel == embedding.kernel, "the weights were packed for different kernels");
    require(stack->width == embedding.width, "a stack's width is not the embedding's");
    for (const Layer& layer : stack->layers) {
      require(layer.cross_attention.has_value() == (stack == &decoder),
              "the decoder's layers, and no others, have cross-attention");
      const Attention& own = layer.self_attention;
      require(own.relative.empty() || own.reach >= embedding.max_positions,
              "a relative bias does not reach every position");
    }
  }
  require(&encoder != &decoder, "the encoder cannot be the decoder");
}

Forward::Forward(const Network& network, Workspace& workspace)
    : network_(network),
      kernel_(*network.embedding.kernel),
      decoder_(network.decoder),
      w_(workspace),
      width_(padded(network.embedding.width)) {}

QuantisedRows Forward::quantise(const float* x, size_t depth, const Norm* gain) {
  const RmsNorm norm{gain ? gain->data() : nullptr, static_cast<float>(network_.embedding.width),
                     network_.epsilon};
  int8_t* values = room(w_.values, rows_ * depth);
  Range* ranges = room(w_.ranges, rows_);
  kernel_.quantise(x, rows_, depth, gain ? &norm : nullptr, values, ranges);
  return {values, ranges, rows_};
}

// A block's input.
QuantisedRows Forward::enter(const Stack& stack, const Norm& norm) {
  return quantise(w_.x.data(), width_, stack.norms_follow() ? nullptr : &norm);
}

// Where norms follow: x = scale * (x - mean) / sqrt(variance + epsilon) + shift.
void Forward::leave(const Stack& stack, const Norm& norm) {
  if (!stack.norms_follow()) return;
  const size_t width = stack.width;
  for (float *x = w_.x.data(), *end = x + rows_ * width_; x < end; x += width_) {
    // Sums in lanes, which the compiler may vectorise. The padding is zero, and stays so.
    const auto mean = [&](auto term) {
      float sums[kPad] = {};
      for (size_t i = 0; i < width_; i += kPad) {
        for (size_t j = 0; j < kPad; ++j) sums[j] += term(x[i + j]);
      }
      return std::accumulate(sums, sums + kPad, 0.0f) / static_cast<float>(width);
    };
    const float centre = mean([](float v) { return v; });
    for (size_t i = 0; i < width; ++i) x[i] -= centre;
    const float inverse = 1 / std::sqrt(mean([](float v) { return v * v; }) + network_.epsilon);
    for (size_t i = 0; i < width; ++i) x[i] = x[i] * inverse * norm[i] + norm[width + i];
  }
}

// x += out(attention(query(input), keys, values)), with the keys at `offset` in each entry.
void Forward::attend(const Attention& block, const QuantisedRows& input,
                     const std::vector<Row>& rows, Context Row::* context, size_t offset) {
  float* query = room(w_.query, rows_ * block.inner);
  float* attended = room(w_.attended, rows_ * block.inner);
  block.query.apply(input, Store::kSet, query, block.inner);
  size_t at = 0;
  for (const Row& row : rows) {
    const auto [entries, count] = row.*context;
    float* scores = room(w_.scores, (count + 2) * kernel_.lanes);
    const float* table = block.relative.empty() ? nullptr : block.relative.data();
    size_t key = offset;
    for (const HeadGroup& group : block.groups) {
      const float* bias = table ? table + (block.reach - row.position) * group.heads : nullptr;
      kernel_.attend(query + at, {entries, count, key, key + block.inner, bias}, group, scores,
                     attended + at);
      at += group.width;
      key += group.width;
      if (table) table += (2 * block.reach + 1) * group.heads;
    }
  }
  block.out.apply(quantise(attended, block.inner), Store::kAdd, w_.x.data(), width_);
}

// x += down(activation(up(input)) * gate(input))
void Forward::feed_forward(const Layer& layer, const QuantisedRows& input) {
  const size_t units = padded(layer.up.outputs()), count = rows_ * units;
  float* hidden = room(w_.hidden, count);
  const Activation activation = network_.activation;
  layer.up.apply(input, activation == Activation::kRelu ? Store::kRelu : Store::kSet, hidden,
                 units);
  if (activation == Activation::kSwish) kernel_.swish(hidden, count, 1, 0);
  if (activation == Activation::kGeluTanh) kernel_.swish(hidden, count, 1.5957691f, 0.07135482f);
  if (activation == Activation::kGelu) {
    for (float* h = hidden; h < hidden + count; ++h) *h *= 0.5f + 0.5f * std::erf(*h * 0.70710678f);
  }
  if (layer.gate) {
    float* gate = room(w_.gate, count);
    layer.gate->apply(input, Store::kSet, gate, units);
    for (size_t i = 0; i < count; ++i) hidden[i] *= gate[i];
  }
  layer.down.apply(quantise(hidden, units), Store::kAdd, w_.x.data(), width_);
}

// The decoder's layers write their keys and values one after another in the rows' entries. The
// encoder needs one layer's at a time, so its layers share their place.
void Forward::run(const Stack& stack, const std::vector<Row>& rows, float* entries,
                  size_t entry_size) {
  const Embedding& embedding = network_.embedding;
  const size_t width = embedding.width;
  const float scale = std::sqrt(static_cast<float>(width));
  rows_ = rows.size();
  float* x = room(w_.x, rows_ * width_);
  for (size_t r = 0; r < rows_; ++r) {
    const float* token = embedding.tokens + static_cast<size_t>(rows[r].token) * width;
    const float* position = embedding.positions + rows[r].position * width;
    for (size_t i = 0; i < width; ++i) x[r * width_ + i] = token[i] * scale + position[i];
    std::fill(x + r * width_ + width, x + (r + 1) * width_, 0.0f);
  }
  size_t own_offset = 0, cross_offset = 0;
  for (const Layer& layer : stack.layers) {
    const Attention& own = layer.self_attention;
    const QuantisedRows input = enter(stack, own.norm);
    own.key_value.apply(input, Store::kSet, entries + own_offset, entry_size);
    attend(own, input, rows, &Row::own, own_offset);
    leave(stack, own.norm);
    if (const auto& cross = layer.cross_attention) {
      attend(*cross, enter(stack, cross->norm), rows, &Row::source, cross_offset);
      leave(stack, cross->norm);
      own_offset += 2 * own.inner;
      cross_offset += 2 * cross->inner;
    }
    feed_forward(layer, enter(stack, layer.feed_norm));
    leave(stack, layer.feed_norm);
  }
  output_ = enter(stack, stack.norm);
}

void Forward::encode(const std::vector<const std::vector<int32_t>*>& sources,
                     std::vector<const float*>& entries) {
  size_t count = 0;
  for (const auto* source : sources) count += source->size();
  const size_t size = network_.encoder.widest, stride = decoder_.cross_size;
  float* cache = room(w_.encoder_cache, count * size);
  std::vector<const float*> own(count);
  for (size_t i = 0; i < count; ++i) own[i] = cache + i * size;
  std::vector<Row> rows;
  rows.reserve(count);
  for (const auto* source : sources) {
    const Context sentence{own.data() + rows.size(), source->size()};
    for (size_t i = 0; i < source->size(); ++i) rows.push_back({(*source)[i], i, sentence, {}});
  }
  run(network_.encoder, rows, cache, size);

  float* memory = w_.cache.take(count * stride);
  for (size_t i = 0; i < count; ++i) entries.push_back(memory + i * stride);
  for (const Layer& layer : decoder_.layers) {
    layer.cross_attention->key_value.apply(output_, Store::kSet, memory, stride);
    memory += 2 * layer.cross_attention->inner;
  }
}

void Forward::decode(const std::vector<Row>& rows, float* entries) {
  run(decoder_, rows, entries, entry_size());
}

float* Forward::logits(size_t first, size_t count) {
  const size_t stride = padded(network_.embedding.vocab_size);
  float* logits = room(w_.logits, count * stride);
  const QuantisedRows rows{output_.values + first * width_, output_.ranges + first, count};
  network_.embedding.output.apply(rows, Store::kSet, logits, stride);
  return logits;
}

}  // namespace dhaa
