// For x86 processors with AVX2 and FMA.
#include "kernel.h"

#ifdef DHAA_X86
#include <immintrin.h>

#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx2,fma"))), apply_to = function)
#else
#pragma GCC target("avx2,fma")
#endif

namespace dhaa {
namespace {

constexpr size_t kLanes = 8, kPanel = 8, kTileRows = 4, kTileVectors = 2;
typedef float Floats __attribute__((vector_size(32)));
typedef int32_t Ints __attribute__((vector_size(32)));

inline Floats multiply_add(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
inline Floats permute(Floats x, Ints i) { return _mm256_permutevar8x32_ps(x, (__m256i)i); }
inline bool any_at_least(Floats a, Floats b) { return _mm256_movemask_ps((Floats)(a >= b)); }

inline void store_bytes(int8_t* to, Ints x) {
  const __m128i low = _mm256_castsi256_si128((__m256i)x);
  const __m128i shorts = _mm_packs_epi32(low, _mm256_extracti128_si256((__m256i)x, 1));
  _mm_storeu_si64(to, _mm_packs_epi16(shorts, shorts));
}

inline __m256i repeat_four_bytes(const int8_t* from) {
  int32_t bytes;
  __builtin_memcpy(&bytes, from, sizeof bytes);
  return _mm256_set1_epi32(bytes);
}

// Eight steps of depth at a time: two `maddubs` are added in 16 bits, and widened once.
template <size_t R, size_t N>
inline void accumulate(const int8_t* rows, const int8_t* columns, size_t depth,
                       Ints (&products)[R][N]) {
  Ints sums[R][N] = {};
  const __m256i ones = _mm256_set1_epi16(1);
  for (size_t k = 0; k < depth; k += 8) {
#pragma GCC unroll 8
    for (size_t r = 0; r < R; ++r) {
      const __m256i first = repeat_four_bytes(rows + r * depth + k);
      const __m256i second = repeat_four_bytes(rows + r * depth + k + 4);
#pragma GCC unroll 8
      for (size_t n = 0; n < N; ++n) {
        const auto* w = reinterpret_cast<const __m256i*>(columns + (n * depth + k) * kPanel);
        const __m256i pairs =
            _mm256_add_epi16(_mm256_maddubs_epi16(first, w[0]), _mm256_maddubs_epi16(second, w[1]));
        sums[r][n] += (Ints)_mm256_madd_epi16(pairs, ones);
      }
    }
  }
#pragma GCC unroll 16
  for (size_t i = 0; i < R * N; ++i) products[i / N][i % N] = sums[i / N][i % N];
}

#include "kernel_body.h"

}  // namespace

const Kernel kAvx2 = make_kernel("avx2");

}  // namespace dhaa

#ifdef __clang__
#pragma clang attribute pop
#endif
#endif
