#include "search.h"

#include <cmath>
#include <list>
#include <numeric>

namespace dhaa {
namespace {

// A matmul needs a few tiles of rows to pay for reading its weights. Beyond that, more rows only
// push their activations out of the second-level cache.
constexpr size_t kBatchSentences = 36, kBatchRows = 192, kBatchTokens = 640;
constexpr size_t kEncoderRows = 54, kLogitRows = 32;
// A thread keeps this many blocks of its cache between calls, times the model's `batch_factor`.
constexpr size_t kCacheBlocksKept = 10;
// `UNATTENDED` in dhaa_jax/engines/protocol.py.
constexpr float kUnattended = 0.3f;

void validate(const Network& network, const TokenRules& rules, const SearchOptions& options,
              const std::vector<Source>& sources) {
  network.validate();
  const Embedding& embedding = network.embedding;
  const auto known = [&](int32_t id) {
    return id >= 0 && static_cast<size_t>(id) < embedding.tokens.rows;
  };
  const auto has_logit = [&](int32_t id) {
    return id >= 0 && static_cast<size_t>(id) < embedding.output.pieces();
  };
  const auto all = [](const auto& ids, const auto& test) {
    return std::all_of(ids.begin(), ids.end(), test);
  };
  require(known(rules.bos) && has_logit(rules.eos) && all(rules.banned, has_logit) &&
              all(rules.blank, has_logit),
          "a special id is outside the vocabulary");
  require(options.beam >= 1 && options.beam <= 1024 && options.num_hypotheses >= 1 &&
              options.num_hypotheses <= 1024,
          "beam and num_hypotheses must be from 1 to 1,024");
  require(options.margin >= 0 && options.length_penalty >= 0,
          "margin and length_penalty may not be negative");
  require(options.scored || options.beam == 1, "beam search needs scores");
  for (const Source& source : sources) {
    require(all(source.tokens, known), "a source's id is outside the vocabulary");
    require(!source.tokens.empty() && source.max_length >= 1 &&
                std::max(source.tokens.size(), source.max_length) <= embedding.max_positions,
            "a source is empty, or it or its translation has too many tokens");
  }
}

// A sentence that is being translated.
class Sentence {
 public:
  Sentence(const Source& given, Result& result, const Stack& decoder, const TokenRules& rules,
           const SearchOptions& options, PagePool& pool)
      : source(given),
        beam(rules, options, given.max_length),
        result_(result),
        options_(options),
        source_pages_(pool, decoder.cross_size),
        target_pages_(pool, decoder.self_size),
        encoded_(given.tokens.size()) {
    for (float*& entry : encoded_) entry = source_pages_.take();
  }

  EncoderInput encoder_input() const {
    return {source.tokens.data(), encoded_.data(), encoded_.size()};
  }

  // Gives each live hypothesis its next cache entry, and a row in the decoder's next pass.
  void add_rows(int32_t bos, std::vector<Row>& rows) {
    const size_t width = encoded_.size();
    const bool keeps_attention = source.attention || options_.coverage;
    size_t next = attention_.size();
    if (keeps_attention) attention_.resize(next + beam.live.size() * width);
    for (Hypothesis& hypothesis : beam.live) {
      const auto& tokens = hypothesis.tokens;
      float* entry = target_pages_.take();
      hypothesis.past.push_back(entry);
      const Context past{hypothesis.past.data(), hypothesis.past.size()};
      rows.push_back({tokens.empty() ? bos : tokens.back(), tokens.size(), entry, past,
                      Context{encoded_.data(), width}});
      if (keeps_attention) {
        rows.back().attention = &attention_[next];
        hypothesis.attention.push_back(next);
        next += width;
      }
    }
  }

  // Moves the finished translations to the sentence's result.
  void report() {
    result_.gap = beam.gap;
    for (Finished& found : beam.finished) {
      Translation translation{{}, found.score, found.least_logp, {}};
      if (source.attention) translation.attention = attention_of(found);
      if (options_.coverage) translation.unattended = count_unattended(found);
      translation.tokens = std::move(found.tokens);
      result_.translations.push_back(std::move(translation));
    }
  }

  const Source& source;
  Beam beam;

 private:
  std::vector<float> attention_of(const Finished& found) const {
    const size_t width = encoded_.size();
    std::vector<float> matrix((found.tokens.size() + 1) * width);
    for (size_t t = 0; t < found.attention.size(); ++t) {
      std::copy_n(&attention_[found.attention[t]], width, &matrix[t * width]);
    }
    return matrix;
  }

  size_t count_unattended(const Finished& found) const {
    std::vector<float> totals(encoded_.size() - 1);  // the end marker is left out
    for (size_t t = 0; t < found.tokens.size(); ++t) {
      const float* row = &attention_[found.attention[t]];
      for (size_t s = 0; s < totals.size(); ++s) totals[s] += row[s];
    }
    size_t count = 0;
    for (size_t s = source.prefix; s < totals.size(); ++s) count += totals[s] < kUnattended;
    return count;
  }

  Result& result_;
  const SearchOptions& options_;
  CachePages source_pages_, target_pages_;
  std::vector<float*> encoded_;   // the cache entry of each token of the source
  std::vector<float> attention_;  // a row over the source for each hypothesis at each step
};

// The sentences that are decoded together, a step at a time. A sentence leaves as soon as it is
// finished and another takes its place, so that every reading of the weights serves many rows.
class Batch {
 public:
  Batch(const Network& network, const TokenRules& rules, const SearchOptions& options,
        Workspace& workspace)
      : forward_(network, workspace),
        network_(network),
        rules_(rules),
        options_(options),
        workspace_(workspace) {}

  // Whether so many more sentences, with so many tokens in all, would fit.
  bool has_room(size_t sentences, size_t tokens) const {
    const size_t batch_factor = network_.embedding.batch_factor;
    const size_t most = std::min(kBatchRows / options_.beam, kBatchSentences) * batch_factor;
    return sentences_.size() + sentences <= most && tokens_ + tokens <= kBatchTokens * batch_factor;
  }

  bool is_empty() const { return sentences_.empty(); }

  // Adds a sentence, whose translations will go to `result`. `encode` must precede the next step.
  void add(const Source& source, Result& result) {
    sentences_.emplace_back(source, result, network_.decoder, rules_, options_, workspace_.cache);
    unencoded_.push_back(sentences_.back().encoder_input());
    tokens_ += source.tokens.size();
  }

  // Encodes the sentences that were added, in one pass.
  void encode() {
    forward_.encode(unencoded_);
    unencoded_.clear();
  }

  // Extends every live hypothesis by one token, and lets the finished sentences go.
  void step() {
    rows_.clear();
    for (Sentence& sentence : sentences_) sentence.add_rows(rules_.bos, rows_);
    choose_tokens(forward_.decode(rows_));
    for (auto sentence = sentences_.begin(); sentence != sentences_.end();) {
      if (sentence->beam.live.empty()) {
        sentence->report();
        tokens_ -= sentence->source.tokens.size();
        sentence = sentences_.erase(sentence);
      } else {
        ++sentence;
      }
    }
  }

 private:
  // Runs the output layer on a few rows at a time, so that their estimates stay in the cache.
  void choose_tokens(const QuantisedRows& states) {
    const OutputLayer& output = network_.embedding.output;
    const size_t passes = (states.count + kLogitRows - 1) / kLogitRows;
    const size_t rows_per_pass = (states.count + passes - 1) / passes;
    size_t row = 0;
    for (Sentence& sentence : sentences_) {
      Beam& beam = sentence.beam;
      for (size_t k = 0; k < beam.live.size(); ++k, ++row) {
        if (row % rows_per_pass == 0) {
          const size_t count = std::min(rows_per_pass, states.count - row);
          const int8_t* values = states.values + row * padded(output.inputs());
          output.estimate({values, states.ranges + row, count, states.scratch},
                          network_.coarse_estimates, workspace_.output);
        }
        output.shortlist(row % rows_per_pass, beam.pieces_wanted(beam.live[k]), rules_.eos,
                         options_.scored, workspace_.output, shortlists_[k]);
      }
      beam.advance(shortlists_.data());
    }
  }

  Forward forward_;
  const Network& network_;
  const TokenRules& rules_;
  const SearchOptions& options_;
  Workspace& workspace_;
  std::list<Sentence> sentences_;
  size_t tokens_ = 0;  // in the sources of `sentences_`
  std::vector<EncoderInput> unencoded_;
  std::vector<Row> rows_;                             // one for each live hypothesis
  std::vector<Shortlist> shortlists_{options_.beam};  // of one sentence's hypotheses
};

}  // namespace

std::vector<Result> search(const Network& network, const TokenRules& rules,
                           const SearchOptions& options, const std::vector<Source>& sources) {
  validate(network, rules, options, sources);
  static thread_local Workspace workspace;
  workspace.cache.reset(CachePages::page_size(network.decoder));
  // The shortest sentences go last, so that the batch is half empty for only a few steps.
  std::vector<size_t> order(sources.size());
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(), [&](size_t a, size_t b) {
    return sources[a].tokens.size() > sources[b].tokens.size();
  });
  const size_t batch_factor = network.embedding.batch_factor;

  std::vector<Result> results(sources.size());
  Batch batch(network, rules, options, workspace);
  for (size_t next = 0; next < order.size() || !batch.is_empty();) {
    // Sentences join in groups of about `kEncoderRows` tokens, which are encoded together.
    size_t end = next, tokens = 0;
    while (end < order.size() && tokens < kEncoderRows * batch_factor &&
           (end == next || end - next < kBatchRows / options.beam)) {
      tokens += sources[order[end++]].tokens.size();
    }
    if (end > next && (batch.is_empty() || batch.has_room(end - next, tokens))) {
      for (; next < end; ++next) batch.add(sources[order[next]], results[order[next]]);
      batch.encode();
    } else {
      batch.step();
    }
  }
  workspace.cache.shrink(kCacheBlocksKept * batch_factor);
  return results;
}

}  // namespace dhaa
