// The kernel for x86 processors without AVX2, such as Atoms, and for virtual machines that hide it.
#include "kernel_target.h"

#ifdef DHAA_X86
#include <immintrin.h>

namespace dhaa {

DHAA_BEGIN_TARGET("ssse3")
namespace {

constexpr size_t kLanes = 4, kTileRows = 3, kTileVectors = 2;
#include "kernel_vectors.h"

inline Floats multiply_add(Floats a, Floats b, Floats c) { return a * b + c; }

inline Floats permute(Floats x, Ints i) {
  return (Floats)_mm_shuffle_epi8((__m128i)x, (__m128i)(i * 0x04040404 + 0x03020100));
}

inline void store_bytes(int8_t* to, Ints x) {
  const __m128i shorts = _mm_packs_epi32((__m128i)x, (__m128i)x);
  const __m128i bytes = _mm_packs_epi16(shorts, shorts);
  __builtin_memcpy(to, &bytes, kLanes);
}

inline uint32_t mask_at_least(Shorts a, Shorts b) {
  return static_cast<uint32_t>(_mm_movemask_epi8(_mm_packs_epi16((__m128i)(a >= b), __m128i{})));
}

inline Shorts multiply_high(Shorts a, Shorts b) {
  return (Shorts)_mm_mulhrs_epi16((__m128i)a, (__m128i)b);
}

inline Shorts pair_products(Bytes a, Bytes b) {
  return (Shorts)_mm_maddubs_epi16((__m128i)a, (__m128i)b);
}

inline Shorts add_pair_products(Shorts sums, Bytes a, Bytes b) {
  sums += pair_products(a, b);
  asm volatile("" : "+x"(sums));  // keeps the compiler from reordering the sums, and spilling them
  return sums;
}

inline Ints widen(Shorts x) { return (Ints)_mm_madd_epi16((__m128i)x, _mm_set1_epi16(1)); }

inline Ints add_dot_products(Ints sums, Bytes a, Bytes b) {
  return sums + widen(pair_products(a, b));
}

using InnerLoop = PairProductLoop<add_pair_products, widen>;
#include "kernel_body.h"

}  // namespace

const Kernel kSsse3 = make_kernel("ssse3");
DHAA_END_TARGET

}  // namespace dhaa
#endif
