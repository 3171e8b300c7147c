// The two kernels for x86 processors with 256-bit vectors: AVX2 and FMA, with or without AVX-VNNI.
#include "kernel_target.h"

#ifdef DHAA_X86
#include <immintrin.h>

namespace dhaa {

DHAA_BEGIN_TARGET("avx2,fma")
namespace {

constexpr size_t kLanes = 8;
#include "kernel_vectors.h"

inline Floats multiply_add(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
inline Floats permute(Floats x, Ints i) { return _mm256_permutevar8x32_ps(x, (__m256i)i); }

inline void store_bytes(int8_t* to, Ints x) {
  const __m128i low = _mm256_castsi256_si128((__m256i)x);
  const __m128i shorts = _mm_packs_epi32(low, _mm256_extracti128_si256((__m256i)x, 1));
  _mm_storel_epi64(reinterpret_cast<__m128i*>(to), _mm_packs_epi16(shorts, shorts));
}

inline uint32_t mask_at_least(Shorts a, Shorts b) {
  const __m256i below = (__m256i)(a < b);
  const __m128i bytes =
      _mm_packs_epi16(_mm256_castsi256_si128(below), _mm256_extracti128_si256(below, 1));
  return static_cast<uint32_t>(_mm_movemask_epi8(bytes)) ^ 0xffff;
}

inline Shorts multiply_high(Shorts a, Shorts b) {
  return (Shorts)_mm256_mulhrs_epi16((__m256i)a, (__m256i)b);
}

namespace avx2 {

// Six sums of 16 bits, six of 32 bits and the operands fill the sixteen registers.
constexpr size_t kTileRows = 3, kTileVectors = 2;

inline Shorts pair_products(Bytes a, Bytes b) {
  return (Shorts)_mm256_maddubs_epi16((__m256i)a, (__m256i)b);
}

inline Shorts add_pair_products(Shorts sums, Bytes a, Bytes b) {
  sums += pair_products(a, b);
  asm volatile("" : "+x"(sums));  // keeps the compiler from reordering the sums, and spilling them
  return sums;
}

inline Ints widen(Shorts x) { return (Ints)_mm256_madd_epi16((__m256i)x, _mm256_set1_epi16(1)); }

inline Ints add_dot_products(Ints sums, Bytes a, Bytes b) {
  return sums + widen(pair_products(a, b));
}

using InnerLoop = PairProductLoop<add_pair_products, widen>;
#include "kernel_body.h"

}  // namespace avx2
}  // namespace

const Kernel kAvx2 = avx2::make_kernel("avx2");
DHAA_END_TARGET

#ifdef DHAA_AVX_VNNI
// AVX-512 has the same 256-bit instruction in another encoding. `make sanitize` builds this kernel
// with that one, so that processors without AVX-VNNI can test it.
#ifdef DHAA_AVX_VNNI_AS_EVEX
DHAA_BEGIN_TARGET("avx2,fma,avx512vl,avx512vnni")
#else
DHAA_BEGIN_TARGET("avx2,fma,avxvnni")
#endif
namespace {
namespace avx_vnni {

constexpr size_t kTileRows = 6, kTileVectors = 2;

inline Ints add_dot_products(Ints sums, Bytes a, Bytes b) {
  return (Ints)_mm256_dpbusd_epi32((__m256i)sums, (__m256i)a, (__m256i)b);
}

using InnerLoop = DotProductLoop<add_dot_products>;
#include "kernel_body.h"

}  // namespace avx_vnni
}  // namespace

const Kernel kAvxVnni = avx_vnni::make_kernel("avx-vnni");
DHAA_END_TARGET
#endif

}  // namespace dhaa
#endif
