#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "search.h"

namespace dhaa {
namespace {

constexpr float kMinusInfinity = -std::numeric_limits<float>::infinity();

// Inserts into a list that is best first and holds at most `limit`; the earlier wins a tie.
template <class T, class Key>
void insert_ranked(std::vector<T>& list, T item, Key T::* key, size_t limit) {
  auto place = list.end();
  while (place != list.begin() && item.*key > (*(place - 1)).*key) --place;
  list.insert(place, std::move(item));
  if (list.size() > limit) list.pop_back();
}

bool contains(const std::vector<int32_t>& sorted, int32_t token) {
  return std::binary_search(sorted.begin(), sorted.end(), token);
}

}  // namespace

Beam::Beam(const TokenRules& rules, const SearchOptions& options, size_t max_length)
    : live{Hypothesis{}}, rules_(rules), options_(options), max_length_(max_length) {}

// No output may be empty, so a hypothesis cannot end before it has a visible token, and its second
// token must be one if its first is not.
bool Beam::is_all_blank(const Hypothesis& hypothesis) const {
  return hypothesis.tokens.size() == 1 && contains(rules_.blank, hypothesis.tokens[0]);
}

size_t Beam::pieces_wanted(const Hypothesis& hypothesis) const {
  const size_t blanks = is_all_blank(hypothesis) ? rules_.blank.size() : 0;
  return 2 * options_.beam + rules_.banned.size() + blanks;
}

// Ranks the allowed continuations: as many as the beam holds, and for greedy search a runner-up.
// The softmax's sum still counts the tokens that are not allowed, as it does in JAX.
void Beam::select(const Shortlist* shortlists) {
  const size_t limit = std::max<size_t>(options_.beam, 2);
  double floor = kMinusInfinity;
  chosen_.clear();
  ended_.clear();
  for (size_t parent = 0; parent < live.size(); ++parent) {
    const auto& [ids, logits, log_sum] = shortlists[parent];
    const double offset = live[parent].logp - log_sum;
    const bool all_blank = is_all_blank(live[parent]);
    const bool may_end = !all_blank && !live[parent].tokens.empty();
    ended_.push_back(may_end ? static_cast<float>(offset + logits[0]) : kMinusInfinity);
    for (size_t i = 1; i < ids.size(); ++i) {
      const double logp = offset + logits[i];
      if (!(logp > floor) || contains(rules_.banned, ids[i])) continue;
      if (all_blank && contains(rules_.blank, ids[i])) continue;
      insert_ranked(chosen_, {logp, parent, ids[i]}, &Continuation::logp, limit);
      if (chosen_.size() == limit) floor = std::max(floor, chosen_.back().logp);
      // `advance` would drop whatever is beyond the margin. The 1 allows for its rounding.
      if (options_.beam > 1) floor = std::max(floor, chosen_.front().logp - options_.margin - 1);
    }
  }
}

// `last_logp` is the log-probability of the end marker, or 0 for a text that is cut off.
void Beam::finish(const Hypothesis& hypothesis, float last_logp, float penalty) {
  const float logp = hypothesis.logp + last_logp, score = logp / penalty;
  if (!(score > kMinusInfinity)) return;
  runner_up_ = std::max(runner_up_, (logp - hypothesis.lead) / penalty);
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
    const float logp = static_cast<float>(child->logp);
    next.back().least_logp = std::min(next.back().least_logp, logp - next.back().logp);
    next.back().logp = logp;
    next.back().tokens.push_back(child->token);
  }
  live = std::move(next);
}

// Merges each hypothesis into the best one that ends in the same tokens, if that is another.
void Beam::recombine() {
  const auto count = static_cast<std::ptrdiff_t>(options_.recombine);
  for (auto later = live.begin(); later != live.end();) {
    const auto best = std::find_if(live.begin(), later, [&](const Hypothesis& other) {
      return std::equal(other.tokens.end() - count, other.tokens.end(),
                        later->tokens.end() - count);
    });
    if (best != later) best->lead = std::min(best->lead, best->logp - later->logp);
    later = best != later ? live.erase(later) : later + 1;
  }
}

void Beam::advance(const Shortlist* shortlists) {
  const size_t length = live[0].tokens.size() + 1;
  const auto penalty = [&](size_t n) {
    return std::pow(static_cast<float>(n), options_.length_penalty);
  };
  const auto chosen_logp = [&](size_t k) {
    return k < chosen_.size() ? static_cast<float>(chosen_[k].logp) : kMinusInfinity;
  };
  const auto drop_below = [&](float floor) {
    while (!chosen_.empty() && chosen_logp(chosen_.size() - 1) < floor) chosen_.pop_back();
  };
  select(shortlists);
  const float best_unfinished = chosen_logp(0);
  const bool greedy = options_.beam == 1;
  if (greedy && !chosen_.empty()) {
    const float rival = std::max(chosen_logp(1), std::min(best_unfinished, ended_[0]));
    gap = std::min(gap, std::max(best_unfinished, ended_[0]) - rival);
    chosen_.resize(1);
  }

  // A hypothesis may end if ending would have earned a place among the chosen.
  const float floor = std::max(best_unfinished - options_.margin, chosen_logp(options_.beam - 1));
  for (size_t k = 0; k < live.size(); ++k) {
    const float ended = ended_[k];
    if (ended >= floor) finish(live[k], ended - live[k].logp, penalty(length));
  }
  drop_below(floor);
  // The best finished text competes too, as if it had gone on at its own score.
  if (!finished.empty()) drop_below(finished[0].score * penalty(length) - options_.margin);
  extend();
  if (options_.recombine > 0 && length > options_.recombine) recombine();

  bool settled = greedy && !finished.empty();
  if (finished.size() == options_.num_hypotheses && !live.empty()) {
    // A log-probability only falls, so this is the most that a live hypothesis could score.
    settled |= finished.back().score >= live[0].logp / penalty(max_length_);
  }
  if (length >= max_length_ && finished.empty()) {
    for (const Hypothesis& unfinished : live) finish(unfinished, 0, penalty(length));
  }
  if (settled || length >= max_length_) live.clear();
  if (live.empty() && !greedy && !finished.empty()) {
    const float rival =
        runner_up_ > kMinusInfinity ? runner_up_ : best_unfinished / penalty(length);
    gap = std::max(0.0f, finished[0].score - rival);
  }
}

}  // namespace dhaa
