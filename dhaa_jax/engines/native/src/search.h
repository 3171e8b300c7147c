// Greedy and beam search, by the same rules as dhaa_jax/engines/jax/search.py.
#pragma once

#include <limits>
#include <vector>

#include "network.h"

namespace dhaa {

// The fields are those of `SearchOptions` in dhaa_jax/engines/protocol.py.
struct SearchOptions {
  size_t beam;
  float length_penalty;
  size_t num_hypotheses;
  bool scored;
  float margin;
  bool attention;
};

// The tokens that start and end a text, those never written, and the invisible ones.
struct TokenRules {
  size_t vocab_size;  // the ids that have a logit
  int32_t bos, eos;
  std::vector<int32_t> banned, blank;
};

struct Hypothesis {
  float logp;
  std::vector<int32_t> tokens;
  std::vector<const float*> past;  // its cache entry for each step, shared with other hypotheses
  std::vector<const float*> attention;  // a row over the source for each step, if asked for
  float least_logp;                     // of any one token
};

struct Finished {
  std::vector<int32_t> tokens;
  float score, least_logp;
  std::vector<const float*> attention;  // as in `Hypothesis`
};

// One sentence's search.
class Beam {
 public:
  Beam(const Kernel& kernel, const TokenRules& rules, const SearchOptions& options,
       size_t max_length);

  // Extends the live hypotheses by one token. It changes `logits`, which has a row for each.
  void advance(float* logits);

  std::vector<Hypothesis> live;                        // best first; empty once the search is done
  std::vector<Finished> finished;                      // best first
  float gap = std::numeric_limits<float>::infinity();  // see `Hypotheses` in protocol.py

 private:
  struct Continuation {
    float logp;
    size_t parent;
    int32_t token;
  };
  // A row's log-probabilities are its logits plus `offset`. `top` is its best allowed logit, and
  // `ended` is the hypothesis's log-probability if it ends here.
  struct Summary {
    float offset, top, ended;
  };

  Summary summarise(const Hypothesis& hypothesis, float* logits) const;
  void select(const float* logits);
  void finish(const Hypothesis& hypothesis, float last_logp, float score);
  float greedy_margin(float* logits) const;
  void extend();

  const Kernel& kernel_;
  const TokenRules& rules_;
  const SearchOptions& options_;
  size_t max_length_;
  float runner_up_ = -std::numeric_limits<float>::infinity();  // the second best finished score
  std::vector<Summary> summaries_;
  std::vector<Continuation> chosen_;
};

struct Source {
  std::vector<int32_t> tokens;
  size_t max_length;  // of its translation, in tokens
};

struct Translation {
  std::vector<int32_t> tokens;
  float score, least_logp;
  std::vector<float> attention;  // [tokens + 1][source's tokens], if asked for
};

// One source's best translations. There are none only if the arithmetic overflowed.
struct Result {
  std::vector<Translation> translations;
  float gap;
};

// Translates sources that share one head count, in batches, on the calling thread.
std::vector<Result> search(const Network& network, const TokenRules& rules,
                           const SearchOptions& options, const std::vector<Source>& sources);

}  // namespace dhaa
