// For x86 processors with AVX-512 and its VNNI extension.
#include "kernel.h"

#ifdef DHAA_X86
#include <immintrin.h>

#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx512f,avx512bw,avx512dq,avx512vnni"))), \
                             apply_to = function)
#else
#pragma GCC target("avx512f,avx512bw,avx512dq,avx512vnni")
#endif

namespace dhaa {
namespace {

constexpr size_t kLanes = 16, kPanel = 16, kTileRows = 6, kTileVectors = 4;
typedef float Floats __attribute__((vector_size(64)));
typedef int32_t Ints __attribute__((vector_size(64)));

// The masked forms here leave no lane undefined, which GCC 12 would warn of.
constexpr __mmask16 kAll = 0xffff;

inline Floats multiply_add(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }
inline Floats permute(Floats x, Ints i) { return _mm512_maskz_permutexvar_ps(kAll, (__m512i)i, x); }
inline bool any_at_least(Floats a, Floats b) { return _mm512_cmp_ps_mask(a, b, _CMP_GE_OQ); }

inline void store_bytes(int8_t* to, Ints x) {
  _mm_storeu_si128(reinterpret_cast<__m128i*>(to), _mm512_maskz_cvtepi32_epi8(kAll, (__m512i)x));
}

template <size_t R, size_t N>
inline void accumulate(const int8_t* rows, const int8_t* columns, size_t depth,
                       Ints (&products)[R][N]) {
  Ints sums[R][N] = {};
  for (size_t k = 0; k < depth; k += 4) {
#pragma GCC unroll 8
    for (size_t r = 0; r < R; ++r) {
      int32_t bytes;
      __builtin_memcpy(&bytes, rows + r * depth + k, sizeof bytes);
#pragma GCC unroll 8
      for (size_t n = 0; n < N; ++n) {
        const __m512i w = _mm512_load_si512(columns + (n * depth + k) * kPanel);
        sums[r][n] = (Ints)_mm512_dpbusd_epi32((__m512i)sums[r][n], _mm512_set1_epi32(bytes), w);
      }
    }
  }
#pragma GCC unroll 32
  for (size_t i = 0; i < R * N; ++i) products[i / N][i % N] = sums[i / N][i % N];
}

#include "kernel_body.h"

}  // namespace

const Kernel kAvx512Vnni = make_kernel("avx512-vnni");

}  // namespace dhaa

#ifdef __clang__
#pragma clang attribute pop
#endif
#endif
