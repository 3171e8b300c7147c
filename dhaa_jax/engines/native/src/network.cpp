#include "network.h"

#include <cmath>

namespace dhaa {

void Network::validate() const {
  for (const Stack* stack : {&encoder, &decoder}) {
    require(stack->kernel == &embedding.output.kernel(),
            "the weights were packed for different kernels");
    require(stack->width == embedding.tokens.columns, "a stack's width is not the embedding's");
    for (const Layer& layer : stack->layers) {
      require(layer.cross_attention.has_value() == (stack == &decoder),
              "the decoder's layers, and no others, have cross-attention");
      const Attention* self = std::get_if<Attention>(&layer.self);
      require(!self || self->relative.empty() || self->max_distance >= embedding.max_positions,
              "a relative bias does not reach every position");
    }
  }
  require(alignment_layer < decoder.layers.size(), "the alignment layer is not in the decoder");
  require(&encoder != &decoder, "the encoder cannot be the decoder");
}

Forward::Forward(const Network& network, Workspace& workspace)
    : network_(network),
      kernel_(network.embedding.output.kernel()),
      workspace_(workspace),
      width_(network.embedding.tokens.columns),
      stride_(padded(width_)) {}

// Rounds rows to seven bits. With a `gain`, they first become gain * x / sqrt(mean(x^2) + epsilon).
QuantisedRows Forward::quantise(const float* x, size_t rows, size_t depth, const Norm* gain) {
  const RmsNorm norm{gain ? gain->data() : nullptr, static_cast<float>(width_), network_.epsilon};
  int8_t* values = ensure_size(workspace_.quantised, rows * depth);
  Range* ranges = ensure_size(workspace_.ranges, rows);
  kernel_.quantise(x, rows, depth, gain ? &norm : nullptr, values, ranges);
  return {values, ranges, rows, ensure_size(workspace_.scratch, matmul_scratch(rows, depth))};
}

// x = tokens[token] * sqrt(width) + positions[position]
void Forward::embed(const std::vector<Row>& rows, float* x) const {
  const Embedding& embedding = network_.embedding;
  const float scale = std::sqrt(static_cast<float>(width_));
  for (const Row& row : rows) embedding.tokens.prefetch(static_cast<size_t>(row.token));
  for (const Row& row : rows) {
    const float* token = embedding.tokens.row(static_cast<size_t>(row.token), x);
    const float* position = embedding.positions + row.position * width_;
    for (size_t i = 0; i < width_; ++i) x[i] = token[i] * scale + position[i];
    std::fill(x + width_, x + stride_, 0.0f);
    x += stride_;
  }
}

// entry[offset...] = bfloat16(key(input)), bfloat16(value(input))
void Forward::cache_keys_values(const Attention& block, const QuantisedRows& input,
                                const std::vector<Row>& rows, size_t offset) {
  float* projected = ensure_size(workspace_.projected, input.count * block.inner);
  for (const Linear* map : {&block.key, &block.value}) {
    map->apply(input, Store::kSet, projected, block.inner);
    for (size_t r = 0; r < rows.size(); ++r) {
      kernel_.to_bfloat16(projected + r * block.inner, block.inner, rows[r].entry + offset);
    }
    offset += block.inner / 2;
  }
}

// x += out(concat over heads of softmax(query(input) . keys + relative bias) values)
// A row's keys and values are at `offset` in each entry of its `context`. With `report_weights`,
// the softmax's weights go to each row's `attention`, if it has one.
void Forward::attend(const Attention& block, const QuantisedRows& input,
                     const std::vector<Row>& rows, Context Row::* context, size_t offset,
                     bool report_weights, float* x) {
  const size_t inner = block.inner, lanes = kernel_.lanes;
  float* features = ensure_size(workspace_.projected, input.count * inner);
  float* attended = ensure_size(workspace_.attended, input.count * inner);
  block.query.apply(input, Store::kSet, features, inner);
  for (size_t first = 0, end; first < rows.size(); first = end) {
    // Neighbouring rows with the same context attend together.
    const Context shared = rows[first].*context;
    const size_t limit = std::min(rows.size(), first + kQueriesAtOnce);
    for (end = first + 1; end < limit && (rows[end].*context).entries == shared.entries;) ++end;
    float* scores = ensure_size(workspace_.scores, padded(shared.count) * kQueriesAtOnce * lanes);
    Query queries[kQueriesAtOnce];
    for (size_t r = first; r < end; ++r) {
      const size_t nearest = (block.max_distance - rows[r].position) * lanes;  // the bias of key 0
      float* weights = report_weights ? rows[r].attention : nullptr;
      if (weights) std::fill_n(weights, shared.count, 0.0f);
      queries[r - first] = {features + r * inner,
                            block.relative.empty() ? nullptr : &block.relative[nearest],
                            attended + r * inner, weights};
    }
    size_t key = offset, reported_heads = 0;
    for (const HeadGroup& group : block.groups) {
      const size_t summed = network_.guided ? reported_heads == 0 : group.heads;
      kernel_.attend(queries, end - first, {shared.entries, shared.count, key, key + inner / 2},
                     group, scores, summed);
      reported_heads += summed;
      key += group.width / 2;
      for (Query* query = queries; query < queries + (end - first); ++query) {
        query->features += group.width;
        query->out += group.width;
        if (&group != &block.groups.back() && query->bias) {
          query->bias += (2 * block.max_distance + 1) * lanes;
        }
      }
    }
    for (Query* query = queries; query < queries + (end - first); ++query) {
      for (size_t j = 0; query->key_weights && j < shared.count; ++j) {
        query->key_weights[j] /= static_cast<float>(reported_heads);
      }
    }
  }
  block.out.apply(quantise(attended, input.count, inner), Store::kAdd, x, stride_);
}

// g = sigmoid(forget(input)); c = g * c + (1 - g) * candidate(input); x += relu(c)
// A row's state c is written at `offset` in its own entry, and read from its previous token's. A
// hypothesis therefore finds its parent's state as it would find its keys and values.
void Forward::recur(const Recurrence& block, const QuantisedRows& input,
                    const std::vector<Row>& rows, size_t offset, float* x) {
  float* gate = ensure_size(workspace_.gate, input.count * stride_);
  float* states = ensure_size(workspace_.hidden, input.count * stride_);
  block.forget.apply(input, Store::kSet, gate, stride_);
  block.candidate.apply(input, Store::kSet, states, stride_);
  for (size_t r = 0; r < rows.size(); ++r) {
    const auto [past, count] = rows[r].self;
    kernel_.recur(gate + r * stride_, count > 1 ? past[count - 2] + offset : nullptr,
                  states + r * stride_, x + r * stride_, stride_);
    std::copy_n(states + r * stride_, stride_, rows[r].entry + offset);
  }
}

// x += down(activation(up(input)) * gate(input))
void Forward::feed_forward(const Layer& layer, const QuantisedRows& input, float* x) {
  const size_t units = padded(layer.up.outputs()), count = input.count * units;
  float* hidden = ensure_size(workspace_.hidden, count);
  const Activation activation = network_.activation;
  const bool is_relu = activation == Activation::kRelu;
  layer.up.apply(input, is_relu ? Store::kRelu : Store::kSet, hidden, units);
  if (activation == Activation::kSwish) kernel_.swish(hidden, count, 1, 0);
  if (activation == Activation::kGeluTanh) kernel_.swish(hidden, count, 1.5957691f, 0.07135482f);
  if (activation == Activation::kGelu) kernel_.gelu(hidden, count);
  if (layer.gate) {
    float* gate = ensure_size(workspace_.gate, count);
    layer.gate->apply(input, Store::kSet, gate, units);
    for (size_t i = 0; i < count; ++i) hidden[i] *= gate[i];
  }
  const QuantisedRows activations = quantise(hidden, input.count, units);
  if (const PackedMatrix down = layer.down.matrix(); down.by_unit) {
    uint32_t* active = ensure_size(workspace_.active, sparse_scratch(input.count, units));
    if (kernel_.add_sparse_matmul(activations, down, active, x, stride_)) return;
  }
  layer.down.apply(activations, Store::kAdd, x, stride_);
}

// For each sublayer f in turn, x += f(rms_norm(x)) or, with post-norm, x = layer_norm(x + f(x)).
// The encoder needs one layer's keys and values at a time, so its layers share their place.
QuantisedRows Forward::run(const Stack& stack, const std::vector<Row>& rows) {
  float* x = ensure_size(workspace_.residual, rows.size() * stride_);
  embed(rows, x);
  const auto input_with = [&](const Norm& norm) {
    return quantise(x, rows.size(), stride_, stack.post_norm ? nullptr : &norm);
  };
  const auto sublayer = [&](const Norm& norm, const auto& add_to_x) {
    add_to_x(input_with(norm));
    if (stack.post_norm) kernel_.layer_norm(x, rows.size(), width_, norm.data(), network_.epsilon);
  };
  for (size_t i = 0; i < stack.layers.size(); ++i) {
    const Layer& layer = stack.layers[i];
    const size_t self_offset = layer.cross_attention ? CachePages::offset(i, stack.self_size) : 0;
    const Attention* self = std::get_if<Attention>(&layer.self);
    if (self) {
      sublayer(self->norm, [&](const QuantisedRows& input) {
        cache_keys_values(*self, input, rows, self_offset);
        attend(*self, input, rows, &Row::self, self_offset, false, x);
      });
    } else {
      const Recurrence& ssru = std::get<Recurrence>(layer.self);
      sublayer(ssru.norm,
               [&](const QuantisedRows& input) { recur(ssru, input, rows, self_offset, x); });
    }
    if (const auto& cross = layer.cross_attention) {
      const size_t offset = CachePages::offset(i, stack.cross_size);
      sublayer(cross->norm, [&](const QuantisedRows& input) {
        attend(*cross, input, rows, &Row::source, offset, i == network_.alignment_layer, x);
      });
    }
    sublayer(layer.feed_norm, [&](const QuantisedRows& input) { feed_forward(layer, input, x); });
  }
  return input_with(stack.final_norm);
}

void Forward::encode(const std::vector<EncoderInput>& sources) {
  size_t count = 0;
  for (const EncoderInput& source : sources) count += source.count;
  const size_t size = network_.encoder.self_size;
  float* cache = ensure_size(workspace_.encoder_cache, count * size);
  std::vector<const float*> self(count);
  std::vector<Row> rows;
  rows.reserve(count);
  for (const EncoderInput& source : sources) {
    const Context sentence{self.data() + rows.size(), source.count};
    for (size_t i = 0; i < source.count; ++i, cache += size) {
      self[rows.size()] = cache;
      rows.push_back({source.tokens[i], i, cache, sentence, {}});
    }
  }
  const QuantisedRows encoded = run(network_.encoder, rows);

  Row* row = rows.data();
  for (const EncoderInput& source : sources) {
    for (size_t i = 0; i < source.count; ++i) row++->entry = source.entries[i];
  }
  const Stack& decoder = network_.decoder;
  for (size_t i = 0; i < decoder.layers.size(); ++i) {
    cache_keys_values(*decoder.layers[i].cross_attention, encoded, rows,
                      CachePages::offset(i, decoder.cross_size));
  }
}

QuantisedRows Forward::decode(const std::vector<Row>& rows) { return run(network_.decoder, rows); }

}  // namespace dhaa
