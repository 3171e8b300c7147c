#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "search.h"

namespace dhaa {
namespace {

constexpr float kNever = -std::numeric_limits<float>::infinity();

// Inserts into a list that is best first and holds at most `limit`; the earlier wins a tie.
template <class T>
void insert_ranked(std::vector<T>& list, T item, float T::* key, size_t limit) {
  auto place = list.end();
  while (place != list.begin() && item.*key > (*(place - 1)).*key) --place;
  list.insert(place, std::move(item));
  if (list.size() > limit) list.pop_back();
}

}  // namespace

Beam::Beam(const Kernel& kernel, const TokenRules& rules, const SearchOptions& options,
           size_t max_length)
    : live{Hypothesis{}},
      kernel_(kernel),
      rules_(rules),
      options_(options),
      max_length_(max_length) {}

// Masks the tokens that may not come next. The softmax's sum still counts them, as it does in JAX.
Beam::Summary Beam::summarise(const Hypothesis& hypothesis, float* logits) const {
  const size_t width = padded(rules_.vocab_size);
  std::fill(logits + rules_.vocab_size, logits + width, kNever);
  // Forbid empty output: mask EOS until a visible token is written, which the second must be.
  const auto& tokens = hypothesis.tokens;
  const bool all_blank =
      tokens.size() == 1 && std::binary_search(rules_.blank.begin(), rules_.blank.end(), tokens[0]);
  const float overall = kernel_.maximum(logits, width), end = logits[rules_.eos];
  float offset = hypothesis.logp;
  if (options_.scored) offset -= overall + std::log(kernel_.sum_exp(logits, width, overall));

  bool masked_top = false;
  const auto mask = [&](int32_t token) {
    masked_top |= std::exchange(logits[token], kNever) == overall;
  };
  mask(rules_.eos);
  std::for_each(rules_.banned.begin(), rules_.banned.end(), mask);
  if (all_blank) std::for_each(rules_.blank.begin(), rules_.blank.end(), mask);
  const float top = masked_top ? kernel_.maximum(logits, width) : overall;
  return {offset, top, tokens.empty() || all_blank ? kNever : offset + end};
}

// Chooses the best continuations: at most the beam's size, and within the margin of the first.
void Beam::select(const float* logits) {
  const size_t width = padded(rules_.vocab_size);
  float floor = kNever;
  for (const Summary& row : summaries_) floor = std::max(floor, row.offset + row.top);
  floor -= options_.beam == 1 ? 0 : options_.margin;
  chosen_.clear();
  for (size_t parent = 0; parent < live.size(); ++parent, logits += width) {
    const auto [offset, top, ended] = summaries_[parent];
    // The threshold is relative to the row's best logit, so that rounding never excludes that one.
    for (size_t token = 0; offset + top >= floor; ++token) {
      token = kernel_.find_at_least(logits, token, width, top - (offset + top - floor));
      if (token == width) break;
      const float logp = offset + logits[token];
      if (!(logp > kNever)) continue;
      insert_ranked(chosen_, {logp, parent, static_cast<int32_t>(token)}, &Continuation::logp,
                    options_.beam);
      if (options_.beam == 1) return;
      if (chosen_.size() == options_.beam) floor = chosen_.back().logp;
    }
  }
}

// How far greedy search's choice at this step is ahead of the likeliest other allowed token.
float Beam::greedy_margin(float* logits) const {
  const auto [offset, top, ended] = summaries_[0];
  if (ended >= offset + top) return ended - (offset + top);
  logits[chosen_[0].token] = kNever;
  const float second = kernel_.maximum(logits, padded(rules_.vocab_size));
  return offset + top - std::max(ended, offset + second);
}

// `last_logp` is the log-probability of the end marker, or 0 for a text that is cut off.
void Beam::finish(const Hypothesis& hypothesis, float last_logp, float score) {
  if (!(score > kNever)) return;
  if (!finished.empty()) runner_up_ = std::max(runner_up_, std::min(score, finished[0].score));
  const float least_logp = std::min(hypothesis.least_logp, last_logp);
  insert_ranked(finished, {hypothesis.tokens, score, least_logp, hypothesis.attention},
                &Finished::score, options_.num_hypotheses);
}

// A parent's last child takes over its history, and the others copy it.
void Beam::extend() {
  std::vector<Hypothesis> next;
  next.reserve(chosen_.size());
  for (auto child = chosen_.begin(); child != chosen_.end(); ++child) {
    const auto is_sibling = [&](const Continuation& c) { return c.parent == child->parent; };
    Hypothesis& parent = live[child->parent];
    next.push_back(std::any_of(child + 1, chosen_.end(), is_sibling) ? parent : std::move(parent));
    next.back().least_logp = std::min(next.back().least_logp, child->logp - next.back().logp);
    next.back().logp = child->logp;
    next.back().tokens.push_back(child->token);
  }
  live = std::move(next);
}

void Beam::advance(float* logits) {
  const size_t length = live[0].tokens.size() + 1;
  const auto penalty = [&](size_t n) {
    return std::pow(static_cast<float>(n), options_.length_penalty);
  };
  summaries_.clear();
  for (size_t k = 0; k < live.size(); ++k) {
    summaries_.push_back(summarise(live[k], logits + k * padded(rules_.vocab_size)));
  }
  select(logits);
  const bool greedy = options_.beam == 1;
  if (greedy && options_.scored && !chosen_.empty()) gap = std::min(gap, greedy_margin(logits));
  const float best_unfinished = chosen_.empty() ? kNever : chosen_[0].logp;

  // A hypothesis may end if ending would have earned a place among the chosen.
  float floor = chosen_.empty() ? kNever : chosen_[0].logp - options_.margin;
  if (chosen_.size() == options_.beam) floor = chosen_.back().logp;
  for (size_t k = 0; k < live.size(); ++k) {
    const float ended = summaries_[k].ended;
    if (ended >= floor) finish(live[k], ended - live[k].logp, ended / penalty(length));
  }
  // The best finished text competes too, as if it had gone on at its own score.
  if (!finished.empty()) {
    floor = finished[0].score * penalty(length) - options_.margin;
    while (!chosen_.empty() && chosen_.back().logp < floor) chosen_.pop_back();
  }
  extend();

  bool settled = greedy && !finished.empty();
  if (finished.size() == options_.num_hypotheses && !live.empty()) {
    // A log-probability only falls, so this is the most that a live hypothesis could score.
    settled |= finished.back().score >= live[0].logp / penalty(max_length_);
  }
  if (length >= max_length_ && finished.empty()) {
    for (const Hypothesis& unfinished : live)
      finish(unfinished, 0, unfinished.logp / penalty(length));
  }
  if (settled || length >= max_length_) live.clear();
  if (live.empty() && !greedy && !finished.empty()) {
    const float rival = runner_up_ > kNever ? runner_up_ : best_unfinished / penalty(length);
    gap = std::max(0.0f, finished[0].score - rival);
  }
}

}  // namespace dhaa
