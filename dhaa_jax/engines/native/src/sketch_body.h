// A kernel's part of the output layer, which kernel_body.h includes. output.h explains the method.

constexpr size_t kShorts = 2 * kLanes, kStripPieces = kStripVectors * kShorts;

inline Shorts load_shorts(const int16_t* from) { return (Shorts)load_bytes(from); }
inline void store_shorts(int16_t* to, Shorts x) { __builtin_memcpy(to, &x, sizeof x); }
inline Shorts max_shorts(Shorts a, Shorts b) { return a > b ? a : b; }

// A full adder in each bit: adds a and b to `sum`, and returns the carry.
template <class Bits>
inline Bits add_bits(Bits& sum, Bits a, Bits b) {
  const Bits differ = a ^ b, carry = (sum & differ) | (a & b);
  sum ^= differ;
  return carry;
}

// The same for a and the opposite of b.
template <class Bits>
inline Bits add_bits_inverting(Bits& sum, Bits a, Bits b) {
  const Bits differ = a ^ b, carry = (sum & ~differ) | (a & differ);
  sum ^= ~differ;
  return carry;
}

// The bits of a where the mask is set, and elsewhere those of b.
template <class Bits>
inline Bits select_bits(Bits mask, Bits a, Bits b) {
  return (a & mask) | (b & ~mask);
}

// Counts Q queries' votes for each piece of a strip. Vector i of a query's `counts` holds bit i of
// every count, so one instruction works on as many pieces as a vector has bits. Each addition waits
// for the one before it, so a second query fills what would be idle time.
template <size_t Q>
struct VoteCounter {
  const uint8_t* signs;
  const uint32_t* pairs[Q];  // the next to vote
  Words counts[Q][10];

  // The levels are added from the lowest up, so no count yet needs more than `Level` + 8 bits.
  template <size_t Level>
  DHAA_INLINE void add_blocks(size_t blocks) {
    static_assert(kBlockPairs == 1 << 3);
    for (size_t block = 0; block < blocks; ++block) {
      Words carries[Q];
      add_pairs<Level, 3>(carries);
      DHAA_UNROLL for (size_t q = 0; q < Q; ++q) {
        DHAA_UNROLL for (size_t bit = Level + 4; bit < Level + 8; ++bit) {
          const Words next = counts[q][bit] & carries[q];
          counts[q][bit] ^= carries[q];
          carries[q] = next;
        }
      }
    }
  }

  // Adds the votes of the next 2^`Log2Pairs` pairs from bit `Level` up, and gives the last carries.
  template <size_t Level, size_t Log2Pairs>
  DHAA_INLINE void add_pairs(Words (&carries)[Q]) {
    Words first[Q], second[Q];
    if constexpr (Log2Pairs == 1) {
      DHAA_UNROLL for (size_t q = 0; q < Q; ++q) {
        uint64_t two;
        __builtin_memcpy(&two, pairs[q], sizeof two);
        pairs[q] += 2;
        first[q] = add_pair(counts[q][Level], static_cast<uint32_t>(two));
        second[q] = add_pair(counts[q][Level], static_cast<uint32_t>(two >> 32));
      }
    } else {
      add_pairs<Level, Log2Pairs - 1>(first);
      add_pairs<Level, Log2Pairs - 1>(second);
    }
    DHAA_UNROLL for (size_t q = 0; q < Q; ++q) {
      carries[q] = add_bits(counts[q][Level + Log2Pairs], first[q], second[q]);
    }
  }

  // The high feature votes for the pieces whose weight is positive, and the low one for the others.
  DHAA_INLINE Words add_pair(Words& sum, uint32_t pair) const {
    const Words high = (Words)load_bytes(signs + size_t{8} * (pair & 0xffff));
    return add_bits_inverting(sum, high, (Words)load_bytes(signs + size_t{8} * (pair >> 16)));
  }
};

// One of the three steps that transpose the 8 x 8 bits in each byte of eight vectors.
template <size_t Distance>
DHAA_INLINE void swap_bits(Words* vectors, uint32_t kept) {
  const Words mask = kept + Words{};
  DHAA_UNROLL for (size_t i = 0; i < 8; ++i) {
    if (i & Distance) continue;
    const Words a = vectors[i], b = vectors[i + Distance];
    vectors[i] = select_bits(mask, a, b << Distance);
    vectors[i + Distance] = select_bits(mask, a >> Distance, b);
  }
}

// Turns one query's counts for the strip from piece `first` on into estimates, and returns their
// maxima. `tie` is 64 times the count of a piece that wins half of the votes.
DHAA_INLINE Shorts store_estimates(const Words* counts, const SketchQuery query,
                                   const SignSketch& sketch, size_t first, uint16_t tie,
                                   int16_t* out) {
  // The counts' upper eight bits become one byte for each piece. The other two are mostly noise.
  Words bytes[8];
  DHAA_UNROLL for (size_t i = 0; i < 8; ++i) bytes[i] = counts[i + 2];
  swap_bits<4>(bytes, 0x0f0f0f0f);
  swap_bits<2>(bytes, 0x33333333);
  swap_bits<1>(bytes, 0x55555555);
  const int16_t *magnitudes = sketch.magnitudes + first, *biases = sketch.biases + first;
  const Shorts scale = query.scale + Shorts{}, bias_scale = query.bias_scale + Shorts{};
  Shorts top = kNoEstimate + Shorts{};
  DHAA_UNROLL for (size_t v = 0; v < kStripVectors; ++v) {
    const UnsignedShorts both = (UnsignedShorts)bytes[v / 2];
    const Shorts lead = (Shorts)((v % 2 ? both & 0xff00 : both << 8) - tie);
    const Shorts dots = multiply_high(lead, load_shorts(magnitudes + v * kShorts));
    const Shorts bias = multiply_high(load_shorts(biases + v * kShorts), bias_scale);
    const Shorts estimates = multiply_high(dots, scale) + bias;
    store_shorts(out + v * kShorts, estimates);
    top = max_shorts(top, estimates);
  }
  return top;
}

// Stores the estimates of Q queries from `row` on, for the strip from piece `first` on.
template <size_t Q>
DHAA_INLINE void estimate_strip(const SketchQuery* queries, size_t row, const SignSketch& sketch,
                                size_t first, uint16_t tie, const Estimates out) {
  VoteCounter<Q> votes{sketch.signs + first / 8 * sketch.depth, {}, {}};
  DHAA_UNROLL for (size_t q = 0; q < Q; ++q) votes.pairs[q] = queries[row + q].pairs;
  votes.template add_blocks<0>(sketch.blocks[0]);
  votes.template add_blocks<1>(sketch.blocks[1]);
  votes.template add_blocks<2>(sketch.blocks[2]);
  DHAA_UNROLL for (size_t q = 0; q < Q; ++q) {
    int16_t* values = out.values + (row + q) * estimate_stride(out.width) + first;
    const Shorts top =
        store_estimates(votes.counts[q], queries[row + q], sketch, first, tie, values);
    store_shorts(out.maxima + (row + q) * maxima_count(out.width) + first / kStripVectors, top);
  }
}

// A strip of signs stays in the cache while all the queries pass it, and they share the work of
// prefetching the next strip.
void estimate_logits(const SketchQuery* queries, size_t count, const SignSketch& given,
                     const Estimates& out) {
  constexpr size_t kQueries = kLanes == 16 ? 2 : 1;  // as many as the registers hold
  const SignSketch sketch = given;
  const size_t strip_bytes = sketch.depth * sizeof(Words);
  const size_t bytes_each = round_up(strip_bytes * kQueries / (count + kQueries - 1), 64);
  const size_t votes =
      2 * kBlockPairs * (sketch.blocks[0] + 2 * sketch.blocks[1] + 4 * sketch.blocks[2]);
  // Dropping two bits lowers a count by 1.5 on average.
  const auto tie = static_cast<uint16_t>(64 * votes / 2 - 96);
  for (size_t first = 0; first < out.width; first += kStripPieces) {
    uintptr_t ahead =
        reinterpret_cast<uintptr_t>(sketch.signs) + first / 8 * sketch.depth + strip_bytes;
    for (size_t row = 0; row < count; row += kQueries) {
      for (const uintptr_t end = ahead + bytes_each; ahead < end; ahead += 64) {
        __builtin_prefetch(reinterpret_cast<const void*>(ahead), 0, 2);
      }
      if (row + kQueries <= count) {
        estimate_strip<kQueries>(queries, row, sketch, first, tie, out);
      } else if constexpr (kQueries > 1) {
        estimate_strip<1>(queries, row, sketch, first, tie, out);
      }
    }
  }
}

void round_logits(const float* logits, const Estimates& out) {
  typedef int16_t HalfShorts __attribute__((vector_size(2 * kLanes)));
  Floats best = splat(-kInfinity);
  for (size_t i = 0; i < out.width; i += kLanes) best = max(load(logits + i), best);
  best = reduce_lanes<max>(best);
  for (size_t first = 0; first < out.width; first += kStripPieces) {
    for (size_t i = first; i < first + kStripPieces; i += kLanes) {
      const Floats steps = max((load(logits + i) - best) * 128.0f, splat(kNoEstimate + 1));
      const auto rounded =
          __builtin_convertvector(__builtin_convertvector(steps, Ints), HalfShorts);
      __builtin_memcpy(out.values + i, &rounded, sizeof rounded);
    }
    Shorts top = kNoEstimate + Shorts{};
    for (size_t i = first; i < first + kStripPieces; i += kShorts) {
      top = max_shorts(top, load_shorts(out.values + i));
    }
    store_shorts(out.maxima + first / kStripVectors, top);
  }
}

// Finds the threshold a bit at a time, which needs no unpredictable branch.
int16_t threshold_for(const Estimates& estimates, size_t wanted) {
  constexpr size_t kVectors = kBuckets / kShorts;
  Shorts buckets[kVectors];
  DHAA_UNROLL for (size_t n = 0; n < kVectors; ++n) buckets[n] = kNoEstimate + Shorts{};
  for (size_t i = 0; i < maxima_count(estimates.width); i += kBuckets) {
    DHAA_UNROLL for (size_t n = 0; n < kVectors; ++n) {
      buckets[n] = max_shorts(buckets[n], load_shorts(estimates.maxima + i + n * kShorts));
    }
  }
  int32_t threshold = kNoEstimate;
  for (int32_t step = 1 << 15; step >= 1; step /= 2) {
    const Shorts trial = static_cast<int16_t>(threshold + step) + Shorts{};
    size_t reached = 0;
    DHAA_UNROLL for (size_t n = 0; n < kVectors; ++n) {
      reached += static_cast<size_t>(__builtin_popcount(mask_at_least(buckets[n], trial)));
    }
    threshold += step & -static_cast<int32_t>(reached >= wanted);
  }
  return static_cast<int16_t>(threshold + (threshold == kNoEstimate));
}

// Finds the strips that hold a match, then those strips' vectors that do, and then the pieces. The
// first two lists are made without a branch, in the second half of `pieces`.
size_t pieces_at_least(const Estimates& estimates, int16_t threshold, int32_t* pieces) {
  const auto [values, maxima, width] = estimates;
  const Shorts least = threshold + Shorts{};
  int32_t *strips = pieces + width, *starts = strips + width / 4, *masks = starts + width / 4;
  size_t strip_count = 0, vector_count = 0, found = 0;
  for (size_t first = 0; first < width; first += kStripPieces) {
    strips[strip_count] = static_cast<int32_t>(first);
    strip_count += mask_at_least(load_shorts(maxima + first / kStripVectors), least) != 0;
  }
  for (size_t s = 0; s < strip_count; ++s) {
    const int32_t first = strips[s];
    DHAA_UNROLL for (size_t v = 0; v < kStripVectors; ++v) {
      const int32_t start = first + static_cast<int32_t>(v * kShorts);
      const uint32_t mask = mask_at_least(load_shorts(values + start), least);
      starts[vector_count] = start;
      masks[vector_count] = static_cast<int32_t>(mask);
      vector_count += mask != 0;
    }
  }
  for (size_t v = 0; v < vector_count; ++v) {
    for (auto mask = static_cast<uint32_t>(masks[v]); mask != 0; mask &= mask - 1) {
      pieces[found++] = starts[v] + __builtin_ctz(mask);
    }
  }
  return found;
}

// Read as a bfloat16, the integer 128 (127 + x) is 2^x where x is whole, and a straight line in
// between. That line is on average 4% too high.
float sum_estimates(const Estimates& estimates, int16_t top, int16_t unit) {
  const int32_t least = top - 100 * 128 / unit;  // keeps the terms clear of denormal numbers
  const Shorts floor = static_cast<int16_t>(least < kNoEstimate ? kNoEstimate : least) + Shorts{};
  const auto factor = static_cast<uint16_t>(unit),
             offset = static_cast<uint16_t>(127 * 128 - top * unit);
  Floats sums[4] = {};
  for (size_t i = 0; i < estimates.width; i += 2 * kShorts) {
    DHAA_UNROLL for (size_t n = 0; n < 2; ++n) {
      const Shorts x = max_shorts(load_shorts(estimates.values + i + n * kShorts), floor);
      const Words pairs = (Words)((UnsignedShorts)x * factor + offset);
      sums[2 * n] += (Floats)pairs;
      sums[2 * n + 1] += (Floats)(pairs << 16);
    }
  }
  return reduce_lanes<add>(sums[0] + sums[1] + (sums[2] + sums[3]))[0] / 1.0416f;
}

void dot_rows(const int8_t* state, const int8_t* table, size_t depth, const int32_t* rows,
              size_t count, float* products) {
  constexpr size_t kAhead = 32;
  const auto row = [&](size_t i) { return table + static_cast<size_t>(rows[i]) * depth; };
  for (size_t i = 0; i < count + kAhead; ++i) {
    for (size_t k = 0; i < count && k < depth; k += 64) __builtin_prefetch(row(i) + k, 0, 2);
    if (i < kAhead) continue;
    Ints sums{};
    for (size_t k = 0; k < depth; k += sizeof(Bytes)) {
      sums = add_dot_products(sums, load_bytes(state + k), load_bytes(row(i - kAhead) + k));
    }
    products[i - kAhead] = reduce_lanes<add>(__builtin_convertvector(sums, Floats))[0];
  }
}
