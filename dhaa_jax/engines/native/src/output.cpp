#include "output.h"

#include <cmath>
#include <limits>
#include <utility>

namespace dhaa {
namespace {

constexpr float kMinusInfinity = -std::numeric_limits<float>::infinity();
constexpr size_t kSampledRows = 500;
// A shortlist has this many pieces more than are wanted.
constexpr size_t kSparePieces = 40, kCoarseSparePieces = 24;
// It grows until the other estimates are this many errors below the best logit, but not beyond
// about this many pieces.
constexpr float kErrorsBelowBest = 7.5f, kMostPieces = 530;

// The buckets that the best `count` of a vocabulary's pieces can be expected to fall into.
size_t buckets_reached(float count, size_t pieces) {
  const auto buckets = static_cast<float>(std::min(kBuckets, padded(pieces) / kStripVectors));
  return static_cast<size_t>(std::ceil(buckets * (1 - std::exp(-count / buckets))));
}

// log(E[exp(logit - estimate)]) for the pieces whose estimates are below the threshold.
//
// A normal error gives error^2 / 2, short of errors so large that no vocabulary has the pieces in
// the far tail. But signs also misjudge any direction that many rows share, such as frequency. The
// estimates just above the threshold show that shortfall, which fades further down. The share of it
// that counts was fitted on six trained models.
float tail_excess(const std::vector<int16_t>& estimates, const std::vector<float>& logits,
                  int16_t threshold, const EstimateScale& scale) {
  const float error = scale.error, near = scale.logit(threshold) + error / 2;
  float shortfall = 0, count = 0;
  for (size_t i = 1; i < logits.size(); ++i) {
    const float estimate = scale.logit(estimates[i]), is_near = estimate <= near;
    shortfall += is_near * (logits[i] - estimate);
    count += is_near;
  }
  shortfall = std::clamp(shortfall / std::max(count, 1.0f), -4 * error, 4 * error);
  return error * std::min(error / 2, 3.0f) + 0.4f * shortfall;
}

}  // namespace

OutputLayer::OutputLayer(const Kernel& kernel, const Matrix& table, const float* bias,
                         const float* centre, const float* factors, bool sketched)
    : kernel_(&kernel),
      pieces_(table.rows),
      inputs_(table.columns),
      width_(round_up(pieces_, kPiecePad)),
      depth_(round_up(inputs_, Sketch::kDepthPad)) {
  require(pieces_ >= 1 && inputs_ >= 1, "the output layer is empty");
  const size_t inputs = inputs_;
  Buffer<float> buffer(depth_, 0.0f);
  float* row = buffer.data();
  const auto read_row = [&](size_t piece) {
    const float* weights = table.row(piece, row);
    for (size_t k = 0; k < inputs; ++k) row[k] = (weights[k] - centre[k]) * factors[k];
  };
  if (!sketched || depth_ > Sketch::kMaxDepth) {
    Buffer<float> transposed(inputs * pieces_);
    for (size_t piece = 0; piece < pieces_; ++piece) {
      read_row(piece);
      for (size_t k = 0; k < inputs; ++k) transposed[k * pieces_ + piece] = row[k];
    }
    dense_.emplace(kernel, Matrix::of(transposed.data(), inputs, pieces_), bias);
    return;
  }
  std::vector<float> column_sizes(inputs);
  for (size_t piece = 0; piece < pieces_; piece += pieces_ / kSampledRows + 1) {
    read_row(piece);
    for (size_t k = 0; k < inputs; ++k) column_sizes[k] += std::fabs(row[k]);
  }
  sketch_.emplace(kernel, pieces_, bias, column_sizes);
  rows_.resize(pieces_ * depth_);
  row_scales_.resize(pieces_);
  for (size_t piece = 0; piece < pieces_; ++piece) {
    read_row(piece);
    pack_row(piece, row, bias[piece]);
    sketch_->add_row(piece, row);
  }
}

// Stores one piece's row in seven bits.
void OutputLayer::pack_row(size_t piece, const float* row, float bias) {
  const size_t depth = depth_;
  float largest[kPad] = {};
  for (size_t i = 0; i < depth; i += kPad) {
    for (size_t j = 0; j < kPad; ++j) largest[j] = std::max(largest[j], std::fabs(row[i + j]));
  }
  const float scale = weight_scale(*std::max_element(largest, largest + kPad)), inverse = 1 / scale;
  int8_t* values = &rows_[piece * depth];
  int32_t sum = 0;
  for (size_t k = 0; k < depth; ++k) {
    const int32_t value = round_weight(row[k] * inverse);
    values[k] = static_cast<int8_t>(value);
    sum += value;
  }
  row_scales_[piece] = {scale, static_cast<float>(sum), bias};
}

Estimates OutputLayer::estimates_of(size_t row, OutputWorkspace& workspace) const {
  return {&workspace.estimates[row * estimate_stride(width_)],
          &workspace.maxima[row * maxima_count(width_)], width_};
}

void OutputLayer::estimate(const QuantisedRows& states, bool coarse,
                           OutputWorkspace& workspace) const {
  workspace.coarse = coarse;
  const size_t rows = states.count;
  ensure_size(workspace.estimates, rows * estimate_stride(width_));
  ensure_size(workspace.maxima, rows * maxima_count(width_));
  ensure_size(workspace.pieces, 2 * width_);
  if (dense_) {
    float* logits = ensure_size(workspace.logits, rows * width_);
    dense_->apply(states, Store::kSet, logits, width_);
    for (size_t r = 0; r < rows; ++r, logits += width_) {
      std::fill(logits + pieces_, logits + width_, kMinusInfinity);
      kernel_->round_logits(logits, estimates_of(r, workspace));
    }
  } else {
    int8_t* values = ensure_size(workspace.states, rows * depth_);
    for (size_t r = 0; r < rows; ++r, values += depth_) {
      std::copy_n(states.values + r * padded(inputs_), inputs_, values);
      std::fill(values + inputs_, values + depth_, int8_t{0});
    }
    workspace.ranges.assign(states.ranges, states.ranges + rows);
    sketch_->estimate(states, coarse, workspace.sketch, estimates_of(0, workspace));
  }
  for (size_t r = 0; r < rows; ++r) {
    const auto [values, maxima, width] = estimates_of(r, workspace);
    std::fill(values + pieces_, values + width, kNoEstimate);
    std::fill(maxima + width / kStripVectors, maxima + maxima_count(width), kNoEstimate);
  }
}

// Moves the first `count` of the workspace's `pieces` to the list, with their exact logits.
void OutputLayer::score(size_t row, size_t count, OutputWorkspace& workspace,
                        Shortlist& list) const {
  const size_t first = list.ids.size();
  const int32_t* ids = workspace.pieces.data();
  list.ids.insert(list.ids.end(), ids, ids + count);
  list.logits.resize(first + count);
  workspace.listed.resize(first + count);
  float* logits = list.logits.data() + first;
  int16_t *estimates = &workspace.estimates[row * estimate_stride(width_)],
          *listed = workspace.listed.data() + first;
  for (size_t i = 0; i < count; ++i) listed[i] = std::exchange(estimates[ids[i]], kNoEstimate);
  if (dense_) {
    const float* exact = &workspace.logits[row * width_];
    for (size_t i = 0; i < count; ++i) logits[i] = exact[ids[i]];
    return;
  }
  const RowScale* scales = row_scales_.data();
  for (size_t i = 0; i < count; ++i) __builtin_prefetch(scales + ids[i]);
  kernel_->dot_rows(&workspace.states[row * depth_], rows_.data(), depth_, ids, count, logits);
  const auto [low, step] = workspace.ranges[row];
  for (size_t i = 0; i < count; ++i) {
    const auto [scale, sum, bias] = scales[ids[i]];
    logits[i] = (logits[i] * step + sum * low) * scale + bias;
  }
}

// log(sum(exp(logit))), once the pieces down to `threshold` are listed. `best` is their best logit.
float OutputLayer::log_sum(size_t row, int16_t threshold, float best, OutputWorkspace& workspace,
                           Shortlist& list) const {
  if (dense_)
    return best + std::log(kernel_->sum_exp(&workspace.logits[row * width_], width_, best));
  const size_t listed = list.logits.size();
  float top = best, unlisted = 0;
  if (listed < pieces_) {
    const EstimateScale& scale = workspace.sketch.scales[row];
    const float edge =
        scale.logit(threshold) + tail_excess(workspace.listed, list.logits, threshold, scale);
    top = std::max(best, edge);
    unlisted = std::exp(edge - top) *
               kernel_->sum_estimates(estimates_of(row, workspace), threshold, scale.unit);
  }
  list.logits.resize(padded(listed), kMinusInfinity);
  const float sum = unlisted + kernel_->sum_exp(list.logits.data(), padded(listed), top);
  list.logits.resize(listed);
  return top + std::log(sum);
}

void OutputLayer::shortlist(size_t row, size_t wanted, int32_t required, bool with_log_sum,
                            OutputWorkspace& workspace, Shortlist& list) const {
  const Estimates estimates = estimates_of(row, workspace);
  float best = kMinusInfinity;
  const auto list_down_to = [&](int16_t threshold) {
    score(row, kernel_->pieces_at_least(estimates, threshold, workspace.pieces.data()), workspace,
          list);
    for (const float logit : list.logits) best = std::max(best, logit);
  };
  list.ids.clear();
  list.logits.clear();
  workspace.pieces[0] = required;
  score(row, 1, workspace, list);

  // Even exact estimates need one piece to spare, since the required one may top a bucket.
  const size_t spare = dense_ ? 1 : workspace.coarse ? kCoarseSparePieces : kSparePieces;
  int16_t threshold = kernel_->threshold_for(estimates, wanted + spare);
  list_down_to(threshold);
  if (sketch_) {
    const EstimateScale& scale = workspace.sketch.scales[row];
    const int16_t safe = scale.estimate(best - kErrorsBelowBest * scale.error);
    if (safe < threshold) {
      const size_t buckets = buckets_reached(kMostPieces, pieces_);
      threshold = std::min(threshold, std::max(safe, kernel_->threshold_for(estimates, buckets)));
      list_down_to(threshold);
    }
  }
  list.log_sum = with_log_sum ? log_sum(row, threshold, best, workspace, list) : 0;
}

}  // namespace dhaa
