// For any processor: plain loops and 128-bit vectors, which compilers map to NEON or SSE2.
#include "kernel.h"

namespace dhaa {
namespace {

constexpr size_t kLanes = 4, kPanel = 1, kTileRows = 2, kTileVectors = 1;
typedef float Floats __attribute__((vector_size(16)));
typedef int32_t Ints __attribute__((vector_size(16)));

inline Floats multiply_add(Floats a, Floats b, Floats c) { return a * b + c; }
inline Floats permute(Floats x, Ints i) { return Floats{x[i[0]], x[i[1]], x[i[2]], x[i[3]]}; }

inline bool any_at_least(Floats a, Floats b) {
  const Ints reached = a >= b;
  return reached[0] | reached[1] | reached[2] | reached[3];
}

inline void store_bytes(int8_t* to, Ints x) {
  for (size_t i = 0; i < kLanes; ++i) to[i] = static_cast<int8_t>(x[i]);
}

// With a panel of one, each column is contiguous, and these are dot products of bytes.
template <size_t R, size_t N>
inline void accumulate(const int8_t* rows, const int8_t* columns, size_t depth,
                       Ints (&products)[R][N]) {
  static_assert(N == 1);
  int32_t sums[R][kLanes] = {};
  for (size_t k = 0; k < depth; ++k) {
#pragma GCC unroll 4
    for (size_t r = 0; r < R; ++r) {
#pragma GCC unroll 4
      for (size_t c = 0; c < kLanes; ++c)
        sums[r][c] += rows[r * depth + k] * columns[c * depth + k];
    }
  }
  __builtin_memcpy(products, sums, sizeof sums);
}

#include "kernel_body.h"

}  // namespace

const Kernel kPortable = make_kernel("portable");

}  // namespace dhaa
