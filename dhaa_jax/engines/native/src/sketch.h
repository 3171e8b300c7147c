// The signs of the output table, from which every logit is estimated. output.h explains the method.
#pragma once

#include <vector>

#include "kernel.h"
#include "memory.h"

namespace dhaa {

// How one row's estimates stand for logits.
struct EstimateScale {
  int16_t unit;  // `step`, in 128ths of log(2)
  float step, offset;
  float error;  // the standard deviation of logit - `logit(estimate)`

  float logit(int16_t estimate) const { return offset + step * estimate; }
  // The estimate nearest to a logit. It is never `kNoEstimate`.
  int16_t estimate(float value) const;
};

// A feature of a state, or a part of a large one. Its grade is its rounded value.
struct Voter {
  uint16_t place;  // as in `SketchQuery`
  int16_t grade;
};

// One thread's memory for a sketch.
struct SketchWorkspace {
  Buffer<float> state;                // [depth], the row that is being ranked
  Buffer<Voter> voters, sorted;       // [2 * depth]; `sorted` has the lowest grade first
  Buffer<uint32_t> pairs;             // [rows][pairs], as in `SketchQuery`
  std::vector<SketchQuery> queries;   // [rows]
  std::vector<EstimateScale> scales;  // [rows]
};

class Sketch {
 public:
  static constexpr size_t kDepthPad = 64, kMaxDepth = 1 << 13;

  // `column_sizes` is in proportion to each column's mean |weight|. `add_row` gives the rows.
  Sketch(const Kernel& kernel, size_t pieces, const float* bias,
         const std::vector<float>& column_sizes);

  // Takes the table's rows, in order. A row is padded with zeros to a multiple of `kDepthPad`.
  void add_row(size_t piece, const float* row);

  // Stores the states' estimates, and leaves their scales in the workspace.
  void estimate(const QuantisedRows& states, bool coarse, SketchWorkspace& workspace,
                const Estimates& out) const;

 private:
  void finish();
  size_t find_voters(float grade_size, SketchWorkspace& workspace) const;
  void add_query(const int8_t* values, Range range, const SignSketch& sketch, uint32_t* pairs,
                 SketchWorkspace& workspace) const;

  const Kernel* kernel_;
  size_t pieces_, inputs_, depth_;
  size_t blocks_[kVoteLevels];
  // A weight is divided by its column's factor before it is sketched, and the state is multiplied.
  Buffer<float> factors_, inverse_factors_;  // [depth]
  Buffer<uint8_t> signs_;                    // laid out as `SignSketch` says
  Buffer<int16_t> magnitudes_, biases_;  // [width], in steps of `magnitude_step_` and `kBiasStep`
  float magnitude_step_ = 0, highest_bias_ = 0, bias_range_ = 0;
  // Over all weights, the mean squares of mean|row| and of weight - mean|row| * sign(weight).
  float magnitude_squared_ = 0, residual_squared_ = 0;
  // These two are needed only until the last row is added.
  std::vector<float> exact_magnitudes_;  // [pieces]
  std::vector<uint8_t> strip_;  // [4 * lanes][depth], the current strip's signs, transposed
};

}  // namespace dhaa
