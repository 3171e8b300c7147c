// Greedy and beam search, by the same rules as dhaa_jax/engines/jax/search.py.
#pragma once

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
};

// The tokens that start and end a text, those never written, and the invisible ones.
struct TokenRules {
  size_t vocab_size;
  int32_t bos, eos;
  std::vector<int32_t> banned, blank;
};

struct Hypothesis {
  float logp;
  std::vector<int32_t> tokens;
  std::vector<const float*> past;  // its cache entry for each step, shared with other hypotheses
};

struct Finished {
  std::vector<int32_t> tokens;
  float score;
};

// One sentence's search.
class Beam {
 public:
  Beam(const Kernel& kernel, const TokenRules& rules, const SearchOptions& options,
       size_t max_length);

  // Extends the live hypotheses by one token. It changes `logits`, which has a row for each.
  void advance(float* logits);

  std::vector<Hypothesis> live;    // best first; empty once the search is done
  std::vector<Finished> finished;  // best first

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
  void finish(const std::vector<int32_t>& tokens, float score);
  void extend();

  const Kernel& kernel_;
  const TokenRules& rules_;
  const SearchOptions& options_;
  size_t max_length_;
  std::vector<Summary> summaries_;
  std::vector<Continuation> chosen_;
};

struct Source {
  std::vector<int32_t> tokens;
  size_t max_length;  // of its translation, in tokens
};

// Translates sources that share one head count, in batches, on the calling thread.
// It gives each source's best translations. A list is empty only if the arithmetic overflowed.
std::vector<std::vector<Finished>> search(const Network& network, const TokenRules& rules,
                                          const SearchOptions& options,
                                          const std::vector<Source>& sources);

}  // namespace dhaa
