// Greedy and beam search, by the same rules as dhaa_jax/engines/jax/search.py.
#pragma once

#include <limits>
#include <vector>

#include "network.h"

namespace dhaa {

// `SearchOptions` in dhaa_jax/engines/protocol.py explains these. Attention is asked for by
// `Source`.
struct SearchOptions {
  size_t beam;
  float length_penalty;
  size_t num_hypotheses;
  bool scored;
  float margin;
  size_t recombine;
  bool coverage;
};

// `bos` and `eos` start and end a text. `banned` tokens are never written, and `blank` ones are
// invisible.
struct TokenRules {
  int32_t bos, eos;
  std::vector<int32_t> banned, blank;  // both sorted
};

struct Hypothesis {
  float logp;
  std::vector<int32_t> tokens;
  std::vector<const float*> past;  // its cache entry for each step, shared with other hypotheses
  std::vector<size_t> attention;   // where its sentence keeps each step's attention, if it does
  float least_logp;                // the lowest log-probability of any of its tokens
  float lead = std::numeric_limits<float>::infinity();  // its lead over the best hypothesis that
                                                        // was merged into it
};

struct Finished {
  std::vector<int32_t> tokens;
  float score, least_logp;
  std::vector<size_t> attention;  // as in `Hypothesis`
};

// One sentence's search.
class Beam {
 public:
  Beam(const TokenRules& rules, const SearchOptions& options, size_t max_length);

  // The pieces that a live hypothesis's shortlist needs, to fill the beam with allowed ones.
  size_t pieces_wanted(const Hypothesis& hypothesis) const;

  // Extends the live hypotheses by one token. Each has a shortlist, which starts with the end
  // marker.
  void advance(const Shortlist* shortlists);

  std::vector<Hypothesis> live;                        // best first; empty once the search is done
  std::vector<Finished> finished;                      // best first
  float gap = std::numeric_limits<float>::infinity();  // see `Hypotheses` in protocol.py

 private:
  // A double holds the sum of a log-probability and a logit exactly, so rounding makes no ties.
  struct Continuation {
    double logp;
    size_t parent;
    int32_t token;
  };

  bool is_all_blank(const Hypothesis& hypothesis) const;
  void select(const Shortlist* shortlists);
  void finish(const Hypothesis& hypothesis, float last_logp, float penalty);
  void extend();
  void recombine();

  const TokenRules& rules_;
  const SearchOptions& options_;
  size_t max_length_;
  float runner_up_ = -std::numeric_limits<float>::infinity();  // the second best finished score
  std::vector<float> ended_;          // each live hypothesis's log-probability if it ends now
  std::vector<Continuation> chosen_;  // best first
};

struct Source {
  std::vector<int32_t> tokens;
  size_t prefix;      // how many of the first tokens are the model's own, and not the text's
  size_t max_length;  // of its translation, in tokens
  bool attention;     // whether its translations come with their attention
};

struct Translation {
  std::vector<int32_t> tokens;
  float score, least_logp;
  std::vector<float> attention;  // [tokens + 1][source's tokens], if asked for
  size_t unattended = 0;         // see `Hypotheses` in protocol.py
};

// One source's best translations. There are none only if the arithmetic overflowed.
struct Result {
  std::vector<Translation> translations;
  float gap;
};

// Translates sources that share one head count, several at a time, on the calling thread.
std::vector<Result> search(const Network& network, const TokenRules& rules,
                           const SearchOptions& options, const std::vector<Source>& sources);

}  // namespace dhaa
