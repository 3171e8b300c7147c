// A kernel's functions, written once over the vectors of the file that includes this one.
//
// That file includes kernel_vectors.h, and defines the matmul's kTileRows, kTileVectors and
// InnerLoop, and these functions:
//   multiply_add(a, b, c)         a * b + c
//   permute(x, i)                 x[i[lane]] in each lane
//   mask_at_least(a, b)           a bit for each lane of 16 bits, set where a >= b
//   multiply_high(a, b)           a * b / 2^15, rounded, in each lane of 16 bits
//   store_bytes(to, x)            stores each lane, from 0 to 127, as one byte
//   add_dot_products(sums, a, b)  adds the four products of activations and weights in each lane
// Nothing here may use a template of the standard library. The linker could share this file's copy
// of the template with code that must run on processors without this kernel's instructions.

constexpr float kInfinity = __builtin_inff();

inline Floats load(const float* from) {
  Floats x;
  __builtin_memcpy(&x, from, sizeof x);
  return x;
}
inline void store(float* to, Floats x) { __builtin_memcpy(to, &x, sizeof x); }
inline Floats splat(float x) { return x - Floats{}; }

// `max` and `min` give b if either argument is NaN.
inline Floats max(Floats a, Floats b) { return a > b ? a : b; }
inline Floats min(Floats a, Floats b) { return a < b ? a : b; }
inline Floats add(Floats a, Floats b) { return a + b; }

inline Ints lane_numbers() {
  Ints numbers{};
  for (size_t i = 0; i < kLanes; ++i) numbers[i] = static_cast<int>(i);
  return numbers;
}

// Combines the lanes that are equal modulo `period`, and leaves the result in each of them.
template <Floats (*Combine)(Floats, Floats)>
inline Floats reduce_lanes(Floats x, size_t period = 1) {
#pragma GCC unroll 4
  for (size_t stride = kLanes / 2; stride >= 1; stride /= 2) {
    if (stride >= period) x = Combine(x, permute(x, lane_numbers() ^ static_cast<int>(stride)));
  }
  return x;
}

// e^x for x <= 0, as 2^n * 2^f with |f| <= 1/2, to four parts in a million. It stops at e^-60,
// which keeps products clear of the slow denormal numbers.
inline Floats exp(Floats x) {
  const Floats rounder = splat(0x1.8p23f), log2e = splat(1.44269504f);
  x = max(x, splat(-60));
  const Floats n = multiply_add(x, log2e, rounder), f = multiply_add(x, log2e, rounder - n);
  Floats p = multiply_add(f, splat(0.00958285f), splat(0.05590643f));
  p = multiply_add(f, multiply_add(f, p, splat(0.24024099f)), splat(0.69312419f));
  p = multiply_add(f, p, splat(1));
  typedef uint32_t Bits __attribute__((vector_size(sizeof(Floats))));
  return (Floats)((Bits)p + ((Bits)n << 23));
}

// Finds a block of rows' ranges before rounding any, so that their chains of reductions overlap.
template <bool Normed>
void quantise_as(const float* x, size_t rows, size_t depth, const RmsNorm norm, int8_t* values,
                 Range* ranges) {
  constexpr size_t kBlock = 8;
  for (; rows > 0; x += kBlock * depth, values += kBlock * depth, ranges += kBlock) {
    const size_t count = rows < kBlock ? rows : kBlock;
    float lows[kBlock], inverses[kBlock];
    for (size_t r = 0; r < count; ++r) {
      Floats low = splat(kInfinity), high = splat(-kInfinity), squares{};
      for (size_t i = 0; i < depth; i += kLanes) {
        Floats v = load(x + r * depth + i);
        if constexpr (Normed) {
          squares = multiply_add(v, v, squares);
          v *= load(norm.gain + i);
        }
        low = min(v, low);
        high = max(v, high);
      }
      low = reduce_lanes<min>(low);
      const float step =
          max(reduce_lanes<max>(high) - low, splat(1e-20f))[0] * (1.0f / kMaxActivation);
      float scale = 1;
      if constexpr (Normed)
        scale /= __builtin_sqrtf(reduce_lanes<add>(squares)[0] / norm.width + norm.epsilon);
      lows[r] = low[0];
      inverses[r] = 1 / step;
      ranges[r] = {low[0] * scale, step * scale};
    }
    for (size_t r = 0; r < count; ++r) {
      const Floats low = splat(lows[r]), inverse = splat(inverses[r]);
      for (size_t i = 0; i < depth; i += kLanes) {
        Floats v = load(x + r * depth + i);
        if constexpr (Normed) v *= load(norm.gain + i);
        const Floats q = min(multiply_add(v - low, inverse, splat(0.5f)), splat(kMaxActivation));
        store_bytes(values + r * depth + i, __builtin_convertvector(q, Ints));
      }
    }
    rows -= count;
    if (rows == 0) break;
  }
}

void quantise(const float* x, size_t rows, size_t depth, const RmsNorm* norm, int8_t* values,
              Range* ranges) {
  norm ? quantise_as<true>(x, rows, depth, *norm, values, ranges)
       : quantise_as<false>(x, rows, depth, {}, values, ranges);
}

#include "kernel_matmul.h"

// The parts that follow build on the matmul's tiles.
#include "attention_body.h"
#include "sketch_body.h"
#include "sparse_body.h"

void recur(const float* gate, const float* previous, float* state, float* x, size_t count) {
  for (size_t i = 0; i < count; i += kLanes) {
    const Floats z = load(gate + i), small = exp(min(z, -z));
    const Floats kept = (z < 0 ? small : splat(1)) / (1.0f + small), candidate = load(state + i);
    const Floats before = previous ? load(previous + i) : Floats{};
    const Floats after = multiply_add(kept, before - candidate, candidate);
    store(state + i, after);
    store(x + i, load(x + i) + max(after, Floats{}));
  }
}

void swish(float* x, size_t count, float linear, float cubic) {
  for (size_t i = 0; i < count; i += kLanes) {
    const Floats v = load(x + i), z = v * multiply_add(v * v, splat(cubic), splat(linear));
    const Floats small = exp(min(z, -z));
    store(x + i, v * (z < 0 ? small : splat(1)) / (1.0f + small));
  }
}

// erfc is formula 7.1.26 of Abramowitz and Stegun, whose error is below that of `exp`.
void gelu(float* x, size_t count) {
  for (size_t i = 0; i < count; i += kLanes) {
    const Floats v = load(x + i), z = max(v, -v) * 0.70710678f;
    const Floats t = 1.0f / multiply_add(z, splat(0.3275911f), splat(1));
    Floats p = multiply_add(t, splat(1.061405429f), splat(-1.453152027f));
    p = multiply_add(t, multiply_add(t, p, splat(1.421413741f)), splat(-0.284496736f));
    const Floats half_erfc = 0.5f * t * multiply_add(t, p, splat(0.254829592f)) * exp(-z * z);
    store(x + i, v * (v < 0 ? half_erfc : 1.0f - half_erfc));
  }
}

// Whole vectors are followed by single features, since the scale and the shift are not padded.
void layer_norm(float* x, size_t rows, size_t width, const float* scale_shift, float epsilon) {
  const size_t stride = padded(width), whole = width / kLanes * kLanes;
  const float *scale = scale_shift, *shift = scale_shift + width;
  const float share = 1 / static_cast<float>(width);
  for (const float* end = x + rows * stride; x < end; x += stride) {
    Floats sums{}, squares{};
    for (size_t i = 0; i < stride; i += kLanes) sums += load(x + i);
    const float mean = reduce_lanes<add>(sums)[0] * share;
    for (size_t i = 0; i < whole; i += kLanes) {
      const Floats centred = load(x + i) - mean;
      squares = multiply_add(centred, centred, squares);
    }
    float total = reduce_lanes<add>(squares)[0];
    for (size_t i = whole; i < width; ++i) total += (x[i] - mean) * (x[i] - mean);
    const float inverse = 1 / __builtin_sqrtf(total * share + epsilon);
    for (size_t i = 0; i < whole; i += kLanes) {
      store(x + i, multiply_add((load(x + i) - mean) * inverse, load(scale + i), load(shift + i)));
    }
    for (size_t i = whole; i < width; ++i) x[i] = (x[i] - mean) * inverse * scale[i] + shift[i];
  }
}

float sum_exp(const float* x, size_t count, float shift) {
  Floats total{};
  for (size_t i = 0; i < count; i += kLanes) total += exp(load(x + i) - shift);
  return reduce_lanes<add>(total)[0];
}

constexpr Kernel make_kernel(const char* name) {
  Kernel kernel{};
  kernel.name = name;
  kernel.lanes = kLanes;
  kernel.quantise = quantise;
  kernel.matmul = matmul;
  kernel.is_small_panel = is_small_panel;
  kernel.pack_by_unit = pack_by_unit;
  kernel.add_sparse_matmul = add_sparse_matmul;
  kernel.to_bfloat16 = to_bfloat16;
  kernel.attend = attend;
  kernel.recur = recur;
  kernel.swish = swish;
  kernel.gelu = gelu;
  kernel.layer_norm = layer_norm;
  kernel.sum_exp = sum_exp;
  kernel.estimate_logits = estimate_logits;
  kernel.round_logits = round_logits;
  kernel.threshold_for = threshold_for;
  kernel.pieces_at_least = pieces_at_least;
  kernel.sum_estimates = sum_estimates;
  kernel.dot_rows = dot_rows;
  return kernel;
}
