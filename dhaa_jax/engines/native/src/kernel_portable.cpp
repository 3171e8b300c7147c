// The kernel for any processor. It uses only the compiler's own 128-bit vectors.
#include "kernel_target.h"

namespace dhaa {
namespace {

constexpr size_t kLanes = 4, kTileRows = 3, kTileVectors = 2;
#include "kernel_vectors.h"

inline Floats multiply_add(Floats a, Floats b, Floats c) { return a * b + c; }
inline Floats permute(Floats x, Ints i) { return Floats{x[i[0]], x[i[1]], x[i[2]], x[i[3]]}; }

inline uint32_t mask_at_least(Shorts a, Shorts b) {
  const Words bits = (Words)((a >= b) & Shorts{1, 2, 4, 8, 16, 32, 64, 128});
  const uint32_t halves = bits[0] | bits[1] | bits[2] | bits[3];
  return (halves | halves >> 16) & 0xff;
}

inline void store_bytes(int8_t* to, Ints x) {
  for (size_t i = 0; i < kLanes; ++i) to[i] = static_cast<int8_t>(x[i]);
}

inline Shorts multiply_high(Shorts a, Shorts b) {
  typedef int32_t Products __attribute__((vector_size(2 * sizeof(Shorts))));
  const Products products =
      __builtin_convertvector(a, Products) * __builtin_convertvector(b, Products);
  return __builtin_convertvector((products + 0x4000) >> 15, Shorts);
}

// Here and in `widen`, shifts split each lane into its signed halves. A shift to the left is
// unsigned, so that it cannot overflow.
inline Shorts add_pair_products(Shorts sums, Bytes a, Bytes b) {
  const Shorts low = (Shorts)((UnsignedShorts)b << 8) >> 8, high = (Shorts)b >> 8;
  sums += ((Shorts)a & 0xff) * low + ((Shorts)a >> 8) * high;
#ifdef __SSE2__
  asm volatile("" : "+x"(sums));  // with only 16 registers, reordered sums would be spilt
#endif
  return sums;
}

inline Ints widen(Shorts x) { return ((Ints)((Words)x << 16) >> 16) + ((Ints)x >> 16); }

inline Ints add_dot_products(Ints sums, Bytes a, Bytes b) {
  return sums + widen(add_pair_products(Shorts{}, a, b));
}

using InnerLoop = PairProductLoop<add_pair_products, widen>;
#include "kernel_body.h"

}  // namespace

const Kernel kPortable = make_kernel("portable");

}  // namespace dhaa
