#include "search.h"

#include <cmath>
#include <numeric>

namespace dhaa {
namespace {

// A matmul needs a few tiles of rows to pay for reading its weights. Beyond that, more rows only
// push their activations out of the second-level cache.
constexpr size_t kBatchSentences = 36, kBatchRows = 192, kBatchTokens = 640;
constexpr size_t kEncoderRows = 54, kLogitRows = 18;

void validate(const Network& network, const TokenRules& rules, const SearchOptions& options,
              const std::vector<Source>& sources) {
  network.validate();
  const Embedding& embedding = network.embedding;
  const auto known = [&](int32_t id) {
    return id >= 0 && static_cast<size_t>(id) < embedding.vocab_size;
  };
  const auto has_logit = [&](int32_t id) {
    return id >= 0 && static_cast<size_t>(id) < rules.vocab_size;
  };
  const auto all = [](const auto& ids, const auto& test) {
    return std::all_of(ids.begin(), ids.end(), test);
  };
  require(rules.vocab_size == embedding.output.outputs() && known(rules.bos) &&
              has_logit(rules.eos) && all(rules.banned, has_logit) && all(rules.blank, has_logit),
          "a special id is outside the vocabulary");
  require(options.beam >= 1 && options.beam <= 1024 && options.num_hypotheses >= 1 &&
              options.num_hypotheses <= 1024,
          "beam and num_hypotheses must be from 1 to 1,024");
  require(options.margin >= 0 && options.length_penalty >= 0,
          "margin and length_penalty may not be negative");
  require(options.scored || options.beam == 1, "beam search needs scores");
  for (const auto& [tokens, max_length] : sources) {
    require(all(tokens, known), "a source's id is outside the vocabulary");
    require(!tokens.empty() && max_length >= 1 &&
                std::max(tokens.size(), max_length) <= embedding.max_positions,
            "a source is empty, or it or its translation has too many tokens");
  }
}

// The end of the longest run from `start` whose sizes add up to at most `limit`. It is never empty.
template <class Size>
size_t end_of_run(size_t start, size_t count, size_t limit, Size size) {
  size_t end = start + 1;
  for (size_t total = size(start); end < count && (total += size(end)) <= limit;) ++end;
  return end;
}

// Sentences that are decoded together, a step at a time.
class Batch {
 public:
  Batch(const Network& network, const TokenRules& rules, const SearchOptions& options,
        const std::vector<const Source*>& sources, Workspace& workspace)
      : forward_(network, workspace),
        rules_(rules),
        attention_(options.attention),
        cache_(workspace.cache),
        batching_(network.embedding.batching) {
    cache_.reset();
    const auto length = [&](size_t i) { return sources[i]->tokens.size(); };
    for (size_t start = 0, end; start < sources.size(); start = end) {
      end = end_of_run(start, sources.size(), kEncoderRows * batching_, length);
      std::vector<const std::vector<int32_t>*> part;
      for (size_t i = start; i < end; ++i) part.push_back(&sources[i]->tokens);
      forward_.encode(part, memory_);
    }
    const float* const* entries = memory_.data();
    for (const Source* source : sources) {
      beams.emplace_back(*network.embedding.kernel, rules, options, source->max_length);
      contexts_.push_back({entries, source->tokens.size()});
      entries += source->tokens.size();
    }
  }

  // Extends every live hypothesis by one token; false once there is none.
  bool step() {
    size_t count = 0;
    for (const Beam& beam : beams) count += beam.live.size();
    if (count == 0) return false;
    float* entries = cache_.take(count * forward_.entry_size());
    rows_.clear();
    for (size_t i = 0; i < beams.size(); ++i) {
      for (auto& [logp, tokens, past, attention, least_logp] : beams[i].live) {
        past.push_back(entries + rows_.size() * forward_.entry_size());
        const int32_t token = tokens.empty() ? rules_.bos : tokens.back();
        rows_.push_back({token, tokens.size(), {past.data(), past.size()}, contexts_[i]});
        if (attention_) {
          rows_.back().attention = cache_.take(padded(contexts_[i].count));
          attention.push_back(rows_.back().attention);
        }
      }
    }
    const QuantisedRows states = forward_.decode(rows_, entries);

    const auto live = [&](size_t i) { return beams[i].live.size(); };
    for (size_t start = 0, end, row = 0; start < beams.size(); start = end) {
      end = end_of_run(start, beams.size(), kLogitRows * batching_, live);
      count = 0;
      for (size_t i = start; i < end; ++i) count += live(i);
      float* logits = forward_.logits(states, row, count);
      row += count;
      for (size_t i = start; i < end; ++i) {
        const size_t hypotheses = live(i);
        if (hypotheses > 0) beams[i].advance(logits);
        logits += hypotheses * padded(rules_.vocab_size);
      }
    }
    return true;
  }

  // Takes a finished sentence's results, and copies their attention out of the cache.
  Result take_result(size_t i) {
    Result result{{}, beams[i].gap};
    const size_t width = contexts_[i].count;
    for (auto& [tokens, score, least_logp, rows] : beams[i].finished) {
      std::vector<float> attention(attention_ ? (tokens.size() + 1) * width : 0);
      for (size_t t = 0; t < rows.size(); ++t) std::copy_n(rows[t], width, &attention[t * width]);
      result.translations.push_back({std::move(tokens), score, least_logp, std::move(attention)});
    }
    return result;
  }

  std::vector<Beam> beams;

 private:
  Forward forward_;
  const TokenRules& rules_;
  bool attention_;
  Arena& cache_;
  size_t batching_;
  std::vector<const float*> memory_;
  std::vector<Context> contexts_;
  std::vector<Row> rows_;
};

}  // namespace

std::vector<Result> search(const Network& network, const TokenRules& rules,
                           const SearchOptions& options, const std::vector<Source>& sources) {
  validate(network, rules, options, sources);
  static thread_local Workspace workspace;
  // Sentences of one length end at about the same step, which keeps a batch full.
  std::vector<size_t> order(sources.size());
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(), [&](size_t a, size_t b) {
    return sources[a].tokens.size() > sources[b].tokens.size();
  });
  const auto length = [&](size_t i) { return sources[order[i]].tokens.size(); };
  const size_t batching = network.embedding.batching;
  const size_t batch_size =
      std::clamp<size_t>(kBatchRows * batching / options.beam, 1, kBatchSentences * batching);

  std::vector<Result> results(sources.size());
  for (size_t start = 0, end; start < order.size(); start = end) {
    end = end_of_run(start, std::min(order.size(), start + batch_size), kBatchTokens * batching,
                     length);
    std::vector<const Source*> members;
    for (size_t i = start; i < end; ++i) members.push_back(&sources[order[i]]);
    Batch batch(network, rules, options, members, workspace);
    while (batch.step()) {
    }
    for (size_t i = start; i < end; ++i) results[order[i]] = batch.take_result(i - start);
  }
  workspace.cache.reset();
  return results;
}

}  // namespace dhaa
