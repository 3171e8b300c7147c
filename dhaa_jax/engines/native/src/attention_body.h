// A kernel's attention, which kernel_body.h includes.
//
// A decoding step reads every cached key and value once, so it runs at the speed of memory. They
// are therefore kept in bfloat16, two vectors in the space of one, and queries that share their
// keys (a source's tokens, or a sentence's hypotheses) are served by one reading.

struct FloatPair {
  Floats first, second;
};

// Each 32 bits hold two bfloat16 numbers. The upper one is read without clearing the lower one's
// bits, which saves an instruction.
inline FloatPair load_bfloat16(const float* from) {
  const Floats upper = load(from);
  return {(Floats)((Words)upper << 16), upper};
}

// Each upper number is rounded so that it is closest when read with the lower one's bits after it.
// It is kept away from zero, where those bits would make it a denormal number.
void to_bfloat16(const float* x, size_t count, float* out) {
  for (size_t i = 0; i < count; i += 2 * kLanes) {
    const Words lower = ((Words)load(x + i) + 0x8000u) >> 16, upper = (Words)load(x + i + kLanes);
    const Words size = (Words)max(splat(1e-10f), (Floats)(upper & 0x7fffffffu));
    const Words rounded = (size - lower + 0x8000u) & 0x7fff0000u;
    store(out + i / 2, (Floats)((upper & 0x80000000u) | rounded | lower));
  }
}

inline size_t at_most(size_t a, size_t b) { return a < b ? a : b; }

// Stores the scores of Q queries for N keys from `first` on, as [keys][Q][kLanes]. Each lane holds
// the score of its head. The last key stands in for any past the end.
template <size_t Q, size_t N>
DHAA_INLINE void score_keys(const Query* queries, const KeysValues& memory, HeadGroup group,
                            size_t first, float* scores, Floats (&top)[Q]) {
  const float *keys[N], *features[Q];
  DHAA_UNROLL for (size_t n = 0; n < N; ++n) keys[n] =
      memory.entries[at_most(first + n, memory.count - 1)] + memory.key;
  DHAA_UNROLL for (size_t q = 0; q < Q; ++q) features[q] = queries[q].features;
  Floats dots[Q][N] = {};
  for (size_t i = 0; i < group.width / 2; i += kLanes) {
    DHAA_UNROLL for (size_t n = 0; n < N; ++n) {
      const FloatPair key = load_bfloat16(keys[n] + i);
      DHAA_UNROLL for (size_t q = 0; q < Q; ++q) {
        dots[q][n] = multiply_add(load(features[q] + 2 * i), key.first, dots[q][n]);
        dots[q][n] = multiply_add(load(features[q] + 2 * i + kLanes), key.second, dots[q][n]);
      }
    }
  }
  DHAA_UNROLL for (size_t q = 0; q < Q; ++q) {
    const float* bias = queries[q].bias;
    DHAA_UNROLL for (size_t n = 0; n < N; ++n) {
      Floats score = reduce_lanes<add>(dots[q][n], group.heads);
      if (bias) score += load(bias + at_most(first + n, memory.count - 1) * kLanes);
      store(scores + ((first + n) * Q + q) * kLanes, score);
      top[q] = max(score, top[q]);
    }
  }
}

// Stores Q queries' weighted sums of up to N pairs of vectors of values, from feature `first` on.
template <size_t Q, size_t N>
inline void weigh_values(const Query* queries, const KeysValues& memory, HeadGroup group,
                         size_t first, const float* weights, const Floats (&scales)[Q]) {
  if constexpr (N > 1) {
    if (first + 2 * N * kLanes > group.width) {
      return weigh_values<Q, N - 1>(queries, memory, group, first, weights, scales);
    }
  }
  Floats sums[Q][2 * N] = {};
  for (size_t j = 0; j < memory.count; ++j, weights += Q * kLanes) {
    const float* values = memory.entries[j] + memory.value + first / 2;
    DHAA_UNROLL for (size_t n = 0; n < N; ++n) {
      const FloatPair value = load_bfloat16(values + n * kLanes);
      DHAA_UNROLL for (size_t q = 0; q < Q; ++q) {
        const Floats weight = load(weights + q * kLanes);
        sums[q][2 * n] = multiply_add(weight, value.first, sums[q][2 * n]);
        sums[q][2 * n + 1] = multiply_add(weight, value.second, sums[q][2 * n + 1]);
      }
    }
  }
  DHAA_UNROLL for (size_t q = 0; q < Q; ++q) {
    DHAA_UNROLL for (size_t n = 0; n < 2 * N; ++n) {
      store(queries[q].out + first + n * kLanes, sums[q][n] * scales[q]);
    }
  }
}

// Attends with up to Q queries. Each query's sums are in the same order for every Q, so its result
// does not depend on the others.
template <size_t Q>
void attend_with(const Query* queries, size_t count, const KeysValues memory, HeadGroup group,
                 float* scores, size_t summed_heads) {
  if constexpr (Q > 1) {
    if (count < Q) return attend_with<Q - 1>(queries, count, memory, group, scores, summed_heads);
  }
  constexpr size_t kSums = kLanes == 16 ? 16 : 8;  // half of the registers
  constexpr size_t kKeys = kSums / Q < 4 ? 2 : Q == 1 ? 8 : 4, kPairs = kSums / Q / 2;
  Floats top[Q], scales[Q];
  DHAA_UNROLL for (size_t q = 0; q < Q; ++q) top[q] = splat(-kInfinity);
  for (size_t j = 0; j < memory.count; j += kKeys) {
    score_keys<Q, kKeys>(queries, memory, group, j, scores, top);
  }

  for (size_t q = 0; q < Q; ++q) {
    Floats total{};
    for (size_t j = 0; j < memory.count; ++j) {
      float* score = scores + (j * Q + q) * kLanes;
      const Floats weight = exp(load(score) - top[q]);
      store(score, weight);
      total += weight;
    }
    scales[q] = 1.0f / total;
    if (!queries[q].key_weights || summed_heads == 0) continue;
    const Floats counted = lane_numbers() < static_cast<int>(summed_heads) ? scales[q] : Floats{};
    for (size_t j = 0; j < memory.count; ++j) {
      queries[q].key_weights[j] +=
          reduce_lanes<add>(load(scores + (j * Q + q) * kLanes) * counted)[0];
    }
  }
  for (size_t i = 0; i < group.width; i += 2 * kPairs * kLanes) {
    weigh_values<Q, kPairs>(queries, memory, group, i, scores, scales);
  }
}

void attend(const Query* queries, size_t count, const KeysValues& memory, HeadGroup group,
            float* scratch, size_t summed_heads) {
  for (size_t i = 0; i < count; i += kQueriesAtOnce) {
    attend_with<kQueriesAtOnce>(queries + i, count - i, memory, group, scratch, summed_heads);
  }
}
