// The two kernels for x86 processors with AVX-512 and its VNNI extension. They differ in the
// matmul.
#include "kernel_target.h"

#ifdef DHAA_X86
#include <immintrin.h>

namespace dhaa {

DHAA_BEGIN_TARGET("avx512f,avx512bw,avx512dq,avx512vnni")
namespace {

constexpr size_t kLanes = 16, kTileRows = 6, kTileVectors = 4;
#include "kernel_vectors.h"

// The masked forms here leave no lane undefined, which GCC 12 would warn of.
constexpr __mmask16 kAll = 0xffff;

inline Floats multiply_add(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }
inline Floats permute(Floats x, Ints i) { return _mm512_maskz_permutexvar_ps(kAll, (__m512i)i, x); }

inline void store_bytes(int8_t* to, Ints x) {
  _mm_storeu_si128(reinterpret_cast<__m128i*>(to), _mm512_maskz_cvtepi32_epi8(kAll, (__m512i)x));
}

inline uint32_t mask_at_least(Shorts a, Shorts b) {
  return _mm512_cmpge_epi16_mask((__m512i)a, (__m512i)b);
}

inline Shorts multiply_high(Shorts a, Shorts b) {
  return (Shorts)_mm512_mulhrs_epi16((__m512i)a, (__m512i)b);
}

// Any function of three bits, by its truth table.
template <int Table>
inline Words logic(Words a, Words b, Words c) {
  return (Words)_mm512_ternarylogic_epi32((__m512i)a, (__m512i)b, (__m512i)c, Table);
}

// These three take the place of the templates in sketch_body.h. The carry is a where the two inputs
// are alike, and otherwise the opposite of the new sum.
inline Words add_bits(Words& sum, Words a, Words b) {
  sum = logic<0x96>(sum, a, b);
  return logic<0xb2>(a, sum, b);
}

inline Words add_bits_inverting(Words& sum, Words a, Words b) {
  sum = logic<0x69>(sum, a, b);
  return logic<0x71>(a, sum, b);
}

inline Words select_bits(Words mask, Words a, Words b) { return logic<0xe2>(a, mask, b); }

inline Ints add_dot_products(Ints sums, Bytes a, Bytes b) {
  return (Ints)_mm512_dpbusd_epi32((__m512i)sums, (__m512i)a, (__m512i)b);
}

using InnerLoop = DotProductLoop<add_dot_products>;
#include "kernel_body.h"
#include "winograd_body.h"

}  // namespace

const Kernel kAvx512Vnni = make_kernel("avx512-vnni");
const Kernel kAvx512Winograd = make_winograd_kernel("avx512-winograd");
DHAA_END_TARGET

}  // namespace dhaa
#endif
