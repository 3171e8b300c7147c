// The output layer, which finds the likely pieces without multiplying by the whole table.
//
// 1. Each logit is estimated from the signs of its row of the table:
//        estimate = mean|row| * (sign(row) . state) + bias
//    The state is rounded too. Its features are ranked, and by its rank each one counts 4, 2, 1 or
//    0 times, as a vote for the pieces whose weight has the same sign. A feature's signs are one
//    bit for each piece, so two logical instructions count as many votes as a vector has bits.
// 2. The pieces with the highest estimates are scored exactly. If the best of them is not far above
//    the other estimates, compared with an estimate's error, more pieces are.
// 3. The softmax's sum counts the other pieces at the expected value of exp(logit), given their
//    estimates and how far those of the listed pieces fell short.
//
// A `coarse` estimate leaves out the votes that count once, and lists fewer pieces at first. It is
// for searches with few heads, in which the output layer would otherwise take most of the time.
//
// The method needs no data and no training, and each row of states is treated alone.
#pragma once

#include <optional>
#include <vector>

#include "sketch.h"
#include "weights.h"

namespace dhaa {

// The pieces that may come next in one hypothesis, with their exact logits.
struct Shortlist {
  std::vector<int32_t> ids;
  std::vector<float> logits;
  float log_sum = 0;  // log(sum(exp(logit))) over the whole vocabulary, if it was asked for
};

// One thread's memory for the output layer.
struct OutputWorkspace {
  Buffer<int8_t> states;  // [rows][depth], the quantised states
  Buffer<Range> ranges;   // [rows], the ranges of `states`
  SketchWorkspace sketch;
  bool coarse = false;   // whether the last estimate was
  Buffer<float> logits;  // [rows][width], in a layer that is not sketched
  Buffer<int16_t>
      estimates;           // [rows][width]; `kNoEstimate` for padding, and once a piece is listed
  Buffer<int16_t> maxima;  // [rows][maxima_count(width)]
  std::vector<int16_t> listed;  // the estimates of the pieces in the shortlist that is being made
  Buffer<int32_t> pieces;       // [2 * width], the pieces whose estimates reach a threshold
};

class OutputLayer {
 public:
  // The layer's matrix is (`table` - `centre`) * `factors`, of which both vectors have a value for
  // each column. Unless it is `sketched`, the estimates are the exact logits.
  OutputLayer(const Kernel& kernel, const Matrix& table, const float* bias, const float* centre,
              const float* factors, bool sketched);

  // Estimates every logit of these states.
  void estimate(const QuantisedRows& states, bool coarse, OutputWorkspace& workspace) const;

  // Lists at least `wanted` pieces and also `required`, for one row of the last estimate.
  void shortlist(size_t row, size_t wanted, int32_t required, bool with_log_sum,
                 OutputWorkspace& workspace, Shortlist& list) const;

  size_t pieces() const { return pieces_; }
  size_t inputs() const { return inputs_; }
  const Kernel& kernel() const { return *kernel_; }

 private:
  // A weight of a piece's row is scale * q, and `sum` is the sum of the row's q.
  struct RowScale {
    float scale, sum, bias;
  };

  void pack_row(size_t piece, const float* row, float bias);
  Estimates estimates_of(size_t row, OutputWorkspace& workspace) const;
  void score(size_t row, size_t count, OutputWorkspace& workspace, Shortlist& list) const;
  float log_sum(size_t row, int16_t threshold, float best, OutputWorkspace& workspace,
                Shortlist& list) const;

  const Kernel* kernel_;
  size_t pieces_, inputs_;
  size_t width_, depth_;         // those two, padded
  std::optional<Linear> dense_;  // the whole layer, if it is not sketched
  std::optional<Sketch> sketch_;
  Buffer<int8_t> rows_;  // [pieces][depth], if it is sketched
  std::vector<RowScale> row_scales_;
};

}  // namespace dhaa
