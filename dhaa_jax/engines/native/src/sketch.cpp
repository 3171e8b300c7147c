#include "sketch.h"

#include <cmath>
#include <limits>
#include <numeric>
#include <utility>

namespace dhaa {
namespace {

// Biases are stored as how far they are below the highest, which counts only up to a limit.
constexpr float kBiasStep = 1.0f / 256, kMaxBiasRange = 100;
// A feature's grade is its value in sixteenths of the mean size of the state's features. A feature
// beyond `kMaxGrade` votes more than once: parts of `kPartGrade` are split off, which is the grade
// of a typical voter whose votes count most.
constexpr float kGradesPerMean = 16;
constexpr int kMaxGrade = 63, kPartGrade = 39;
// With more blocks of features than this, the votes would not fit the kernels' counters.
constexpr size_t kMaxBlocks = 40;
constexpr float kLeastStep = 0.69314718f / 128;

// Rounds to the nearest integer from -limit to limit. NaN gives -limit.
int16_t rounded(float x, float limit = INT16_MAX) {
  const float clamped = std::min(std::max(-limit, x), limit);
  return static_cast<int16_t>(static_cast<int32_t>(clamped + 32768.5f) - 32768);
}

// Sums in lanes, which the compiler may vectorise. `count` is a multiple of `kPad`.
template <class Term>
float sum_of(size_t count, Term term) {
  float sums[kPad] = {};
  for (size_t i = 0; i < count; i += kPad) {
    for (size_t j = 0; j < kPad; ++j) sums[j] += term(i + j);
  }
  return std::accumulate(sums, sums + kPad, 0.0f);
}

// A counting sort.
void sort_by_grade(const Voter* voters, size_t count, Voter* sorted) {
  uint32_t starts[2 * kMaxGrade + 1] = {}, total = 0;
  for (size_t i = 0; i < count; ++i) ++starts[voters[i].grade + kMaxGrade];
  for (uint32_t& start : starts) {
    const uint32_t of_this_grade = std::exchange(start, total);
    total += of_this_grade;
  }
  for (size_t i = 0; i < count; ++i) sorted[starts[voters[i].grade + kMaxGrade]++] = voters[i];
}

}  // namespace

int16_t EstimateScale::estimate(float value) const { return rounded((value - offset) / step); }

Sketch::Sketch(const Kernel& kernel, size_t pieces, const float* bias,
               const std::vector<float>& column_sizes)
    : kernel_(&kernel),
      pieces_(pieces),
      inputs_(column_sizes.size()),
      depth_(round_up(inputs_, kDepthPad)),
      factors_(depth_),
      inverse_factors_(depth_),
      signs_(round_up(pieces, kPiecePad) / 8 * depth_),
      magnitudes_(round_up(pieces, kPiecePad)),
      biases_(magnitudes_.size(), INT16_MIN),
      exact_magnitudes_(pieces),
      strip_(4 * kernel.lanes * depth_) {
  // For normally distributed features, these shares keep 92% of the state's variance.
  const size_t blocks = std::min(depth_ / (2 * kBlockPairs), kMaxBlocks);
  blocks_[2] = (blocks + 4) / 8;
  blocks_[1] = blocks_[0] = blocks / 4;
  // As many low features vote as high ones, so alternate signs balance a state that leans one way.
  const float least =
      std::max(1e-12f, 1e-3f * *std::max_element(column_sizes.begin(), column_sizes.end()));
  for (size_t k = 0; k < inputs_; ++k) {
    factors_[k] = std::max(least, column_sizes[k]) * (k % 2 ? -1.0f : 1.0f);
    inverse_factors_[k] = 1 / factors_[k];
  }
  highest_bias_ = std::numeric_limits<float>::lowest();
  for (size_t piece = 0; piece < pieces; ++piece)
    highest_bias_ = std::max(highest_bias_, bias[piece]);
  for (size_t piece = 0; piece < pieces; ++piece) {
    const float below = std::min(kMaxBiasRange, highest_bias_ - bias[piece]);
    biases_[piece] = rounded(-below / kBiasStep);
    bias_range_ = std::max(bias_range_, below);
  }
}

void Sketch::add_row(size_t piece, const float* row) {
  const size_t depth = depth_, bytes = 4 * kernel_->lanes, shorts = bytes / 2;
  const size_t place = piece % (8 * bytes), vector = place / shorts;
  const float* inverses = inverse_factors_.data();
  uint8_t* signs = &strip_[(2 * (place % shorts) + vector % 2) * depth];
  const auto bit = static_cast<uint8_t>(1 << vector / 2);
  for (size_t k = 0; k < depth; ++k) signs[k] |= row[k] * inverses[k] > 0 ? bit : 0;

  const auto size = [&](size_t k) { return std::fabs(row[k] * inverses[k]); };
  const float inputs = static_cast<float>(inputs_), share = 1 / static_cast<float>(pieces_);
  const float magnitude = exact_magnitudes_[piece] = sum_of(depth, size) / inputs;
  const float square = sum_of(depth, [&](size_t k) { return size(k) * size(k); }) / inputs;
  magnitude_squared_ += share * magnitude * magnitude;
  residual_squared_ += share * std::max(0.0f, square - magnitude * magnitude);

  if (place + 1 == 8 * bytes || piece + 1 == pieces_) {
    const uint8_t* from = strip_.data();
    uint8_t* to = &signs_[(piece - place) / 8 * depth];
    for (size_t k = 0; k < depth; ++k) {
      for (size_t byte = 0; byte < bytes; ++byte) *to++ = from[byte * depth + k];
    }
    std::fill(strip_.begin(), strip_.end(), uint8_t{0});
  }
  if (piece + 1 == pieces_) finish();
}

void Sketch::finish() {
  float largest = 1e-20f;
  for (const float magnitude : exact_magnitudes_) largest = std::max(largest, magnitude);
  magnitude_step_ = largest / INT16_MAX;
  for (size_t piece = 0; piece < pieces_; ++piece) {
    magnitudes_[piece] = rounded(exact_magnitudes_[piece] / magnitude_step_);
  }
  exact_magnitudes_ = std::vector<float>();
  strip_ = std::vector<uint8_t>();
}

// Grades the workspace's state, splits its largest features, and returns the number of voters.
size_t Sketch::find_voters(float grade_size, SketchWorkspace& workspace) const {
  const size_t depth = depth_;
  const float *state = workspace.state.data(), inverse = 1 / grade_size;
  Voter* voters = workspace.voters.data();
  const auto place_step = static_cast<uint16_t>(4 * kernel_->lanes / 8);
  size_t count = depth;
  for (size_t start = 0; start < depth; start += kDepthPad) {
    int16_t grades[kDepthPad], largest = 0;  // Each of these loops is simple enough to vectorise.
    for (size_t k = 0; k < kDepthPad; ++k) grades[k] = rounded(state[start + k] * inverse);
    for (const int16_t grade : grades)
      largest = std::max(largest, std::max<int16_t>(grade, -grade));
    auto place = static_cast<uint16_t>(start * place_step);
    for (size_t k = 0; k < kDepthPad; ++k, place += place_step)
      voters[start + k] = {place, grades[k]};
    if (largest <= kMaxGrade) continue;
    for (Voter* voter = voters + start; voter < voters + start + kDepthPad; ++voter) {
      while (std::abs(voter->grade) > kMaxGrade) {
        const int16_t part = voter->grade < 0 ? -kPartGrade : kPartGrade;
        voter->grade = static_cast<int16_t>(voter->grade - part);
        if (count < 2 * depth) {
          voters[count++] = {voter->place, part};
        } else {  // Only a state that is not finite has so many parts.
          voter->grade = 0;
        }
      }
    }
  }
  return count;
}

void Sketch::add_query(const int8_t* values, Range range, const SignSketch& sketch, uint32_t* pairs,
                       SketchWorkspace& workspace) const {
  const size_t inputs = inputs_;
  const float* factors = factors_.data();
  float* state = workspace.state.data();
  for (size_t k = 0; k < inputs; ++k) state[k] = (range.low + range.step * values[k]) * factors[k];
  std::fill(state + inputs, state + depth_, 0.0f);
  const float mean =
      sum_of(depth_, [&](size_t k) { return std::fabs(state[k]); }) / static_cast<float>(inputs);
  const float grade_size = std::max(1e-30f, mean / kGradesPerMean);
  const size_t voters = find_voters(grade_size, workspace);
  Voter* sorted = workspace.sorted.data();
  sort_by_grade(workspace.voters.data(), voters, sorted);

  // The lowest voters are paired with the highest. The value of one vote is then fitted to their
  // grades by least squares.
  const Voter *low = sorted + sketch.pairs(), *high = sorted + voters - sketch.pairs();
  uint32_t* pair = pairs;
  int32_t products = 0, squared_weights = 0, squared_grades = 0;
  for (size_t level = 0; level < kVoteLevels; ++level) {
    const size_t count = sketch.blocks[level] * kBlockPairs;
    low -= count;
    int32_t spread = 0;
    for (size_t i = 0; i < count; ++i) {
      spread += high[i].grade - low[i].grade;
      pair[i] = high[i].place | uint32_t{low[i].place} << 16;
    }
    high += count;
    pair += count;
    products += spread << level;
    squared_weights += static_cast<int32_t>(2 * count << 2 * level);
  }
  for (size_t i = 0; i < voters; ++i) squared_grades += sorted[i].grade * sorted[i].grade;
  const float grades_per_vote = static_cast<float>(products) / static_cast<float>(squared_weights);
  const float lost =
      static_cast<float>(squared_grades) - grades_per_vote * static_cast<float>(products);
  const float squares = sum_of(depth_, [&](size_t k) { return state[k] * state[k]; });
  const float variance = residual_squared_ * squares +
                         magnitude_squared_ * std::max(0.0f, lost) * grade_size * grade_size;

  // `range_of_dots` is the logit that 2^15 stands for before `SketchQuery::scale` is applied. The
  // step is the least with which that and the biases together fit 16 bits.
  const float range_of_dots = 0x1p25f * magnitude_step_ * grades_per_vote * grade_size;
  const int16_t unit = std::max<int16_t>(
      1, rounded((range_of_dots + bias_range_) / 32000 / kLeastStep + 0.5f, 4096));
  const float step = unit * kLeastStep;
  const int16_t bias_scale = rounded(32768 * kBiasStep / step);
  const int16_t scale = rounded(std::max(0.0f, range_of_dots / step), 32000 - bias_range_ / step);
  workspace.queries.push_back({pairs, scale, bias_scale});
  workspace.scales.push_back({unit, step, highest_bias_, std::sqrt(variance)});
}

void Sketch::estimate(const QuantisedRows& states, bool coarse, SketchWorkspace& workspace,
                      const Estimates& out) const {
  const SignSketch sketch{signs_.data(),
                          magnitudes_.data(),
                          biases_.data(),
                          depth_,
                          {coarse ? 0 : blocks_[0], blocks_[1], blocks_[2]}};
  ensure_size(workspace.state, depth_);
  ensure_size(workspace.voters, 2 * depth_);
  ensure_size(workspace.sorted, 2 * depth_);
  uint32_t* pairs = ensure_size(workspace.pairs, states.count * sketch.pairs());
  workspace.queries.clear();
  workspace.scales.clear();
  for (size_t r = 0; r < states.count; ++r) {
    add_query(states.values + r * padded(inputs_), states.ranges[r], sketch,
              pairs + r * sketch.pairs(), workspace);
  }
  kernel_->estimate_logits(workspace.queries.data(), states.count, sketch, out);
}

}  // namespace dhaa
