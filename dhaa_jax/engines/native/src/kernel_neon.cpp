// The three kernels for 64-bit ARM: plain NEON, with dot products, and with matrix products too.
#include "kernel_target.h"

#ifdef DHAA_ARM
#include <arm_neon.h>

// GCC's intrinsics ask for a version of the architecture, and Clang's for an extension.
#ifdef __clang__
#define DHAA_BEGIN_ARM_TARGET(gcc, clang) DHAA_BEGIN_TARGET(clang)
#else
#define DHAA_BEGIN_ARM_TARGET(gcc, clang) DHAA_BEGIN_TARGET(gcc)
#endif

namespace dhaa {

DHAA_BEGIN_ARM_TARGET("arch=armv8-a", "neon")
namespace {

constexpr size_t kLanes = 4;
#include "kernel_vectors.h"

inline Floats multiply_add(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }

inline Floats permute(Floats x, Ints i) {
  return (Floats)vqtbl1q_u8((uint8x16_t)x, (uint8x16_t)(i * 0x04040404 + 0x03020100));
}

inline void store_bytes(int8_t* to, Ints x) {
  const int16x4_t shorts = vmovn_s32(x);
  const int8x8_t bytes = vmovn_s16(vcombine_s16(shorts, shorts));
  __builtin_memcpy(to, &bytes, kLanes);
}

inline uint32_t mask_at_least(Shorts a, Shorts b) {
  return vaddvq_u16((uint16x8_t)((a >= b) & Shorts{1, 2, 4, 8, 16, 32, 64, 128}));
}

inline Shorts multiply_high(Shorts a, Shorts b) { return vqrdmulhq_s16(a, b); }

// Keeps the compiler from moving later work ahead of this sum, for which registers would run out.
template <class Vector>
DHAA_INLINE void finish_here(Vector& sums) {
  asm volatile("" : "+w"(sums));
}

namespace neon {

constexpr size_t kTileRows = 3, kTileVectors = 2;

inline Ints add_dot_products(Ints sums, Bytes a, Bytes b) {
  const int16x8_t low = vmull_s8(vget_low_s8((int8x16_t)a), vget_low_s8((int8x16_t)b));
  return vpadalq_s16(sums, vpaddq_s16(low, vmull_high_s8((int8x16_t)a, (int8x16_t)b)));
}

// `smlal` adds one product to each lane of 16 bits. Four are sure to fit, and are then widened.
struct InnerLoop {
  static constexpr bool kUsesSmallPanels = false;

  template <size_t R, size_t N>
  DHAA_INLINE static void accumulate(const TileOperands tile, Ints (&sums)[R][N]) {
    int32x4_t low[R][N] = {}, high[R][N] = {};  // two lanes for each of a panel's columns
    for (size_t k = 0; k < tile.depth; k += 16) {
      tile.prefetch(k);
      int8x16_t weights[N][4];
      DHAA_UNROLL for (size_t i = 0; i < 4 * N; ++i) {
        weights[i / 4][i % 4] = (int8x16_t)tile.weights(i / 4, k + i % 4 * 4);
      }
      DHAA_UNROLL for (size_t r = 0; r < R; ++r) {
        DHAA_UNROLL for (size_t n = 0; n < N; ++n) {
          int16x8_t low_products{}, high_products{};
          DHAA_UNROLL for (size_t i = 0; i < 4; ++i) {
            const int8x16_t a = (int8x16_t)tile.activations(r, k + 4 * i), w = weights[n][i];
            low_products = i ? vmlal_s8(low_products, vget_low_s8(a), vget_low_s8(w))
                             : vmull_s8(vget_low_s8(a), vget_low_s8(w));
            high_products = i ? vmlal_high_s8(high_products, a, w) : vmull_high_s8(a, w);
          }
          low[r][n] = vpadalq_s16(low[r][n], low_products);
          high[r][n] = vpadalq_s16(high[r][n], high_products);
        }
        finish_here(high[r][N - 1]);
      }
    }
    DHAA_UNROLL for (size_t i = 0; i < R * N; ++i) {
      sums[i / N][i % N] += vpaddq_s32(low[i / N][i % N], high[i / N][i % N]);
    }
  }
};

#include "kernel_body.h"

}  // namespace neon
}  // namespace

const Kernel kNeon = neon::make_kernel("neon");
DHAA_END_TARGET

#ifdef DHAA_ARM_DOT
DHAA_BEGIN_ARM_TARGET("arch=armv8.2-a+dotprod", "dotprod")
namespace {
namespace neon_dot {

constexpr size_t kTileRows = 6, kTileVectors = 3;

inline Ints add_dot_products(Ints sums, Bytes a, Bytes b) {
  return vdotq_s32(sums, (int8x16_t)a, (int8x16_t)b);
}

// `sdot` can repeat any quarter of a register, so one load of a row serves 16 of depth.
struct InnerLoop {
  static constexpr bool kUsesSmallPanels = false;

  template <size_t R, size_t N>
  DHAA_INLINE static void accumulate(const TileOperands tile, Ints (&sums)[R][N]) {
    for (size_t k = 0; k < tile.depth; k += 16) {
      tile.prefetch(k);
      int8x16_t rows[R];
      DHAA_UNROLL for (size_t r = 0; r < R; ++r) rows[r] = vld1q_s8(tile.rows + r * tile.depth + k);
      DHAA_UNROLL for (size_t n = 0; n < N; ++n) {
        int8x16_t weights[4];
        DHAA_UNROLL for (size_t i = 0; i < 4; ++i) weights[i] =
            (int8x16_t)tile.weights(n, k + 4 * i);
        add_quarter<0>(rows, weights[0], n, sums);
        add_quarter<1>(rows, weights[1], n, sums);
        add_quarter<2>(rows, weights[2], n, sums);
        add_quarter<3>(rows, weights[3], n, sums);
      }
    }
  }

  template <int Quarter, size_t R, size_t N>
  DHAA_INLINE static void add_quarter(const int8x16_t (&rows)[R], int8x16_t weights, size_t n,
                                      Ints (&sums)[R][N]) {
    DHAA_UNROLL for (size_t r = 0; r < R; ++r) {
      sums[r][n] = vdotq_laneq_s32(sums[r][n], weights, rows[r], Quarter);
      if (Quarter == 3) finish_here(sums[r][n]);
    }
  }
};

#include "kernel_body.h"

}  // namespace neon_dot
}  // namespace

const Kernel kNeonDot = neon_dot::make_kernel("neon-dot");
DHAA_END_TARGET
#endif

#ifdef DHAA_ARM_I8MM
DHAA_BEGIN_ARM_TARGET("arch=armv8.2-a+dotprod+i8mm", "dotprod,i8mm")
namespace {
namespace neon_i8mm {

constexpr size_t kTileRows = 6, kTileVectors = 4;
using neon_dot::add_dot_products;

// `smmla` multiplies two rows by two columns, over 8 of depth. An odd last row is taken twice.
struct InnerLoop {
  static constexpr bool kUsesSmallPanels = false;

  template <size_t R, size_t N>
  DHAA_INLINE static void accumulate(const TileOperands tile, Ints (&sums)[R][N]) {
    if constexpr (R == 1) return neon_dot::InnerLoop::accumulate(tile, sums);
    constexpr size_t kPairs = (R + 1) / 2;
    int32x4_t low[kPairs][N] = {}, high[kPairs][N] = {};  // 2 x 2 sums, for each half of a panel
    for (size_t k = 0; k < tile.depth; k += 8) {
      tile.prefetch(k);
      int8x16_t rows[kPairs];
      DHAA_UNROLL for (size_t p = 0; p < kPairs; ++p) {
        const int8_t* row = tile.rows + 2 * p * tile.depth + k;
        rows[p] = vcombine_s8(vld1_s8(row), vld1_s8(2 * p + 1 < R ? row + tile.depth : row));
      }
      DHAA_UNROLL for (size_t n = 0; n < N; ++n) {
        const Ints first = (Ints)tile.weights(n, k), second = (Ints)tile.weights(n, k + 4);
        const auto low_columns = (int8x16_t)vzip1q_s32(first, second);
        const auto high_columns = (int8x16_t)vzip2q_s32(first, second);
        DHAA_UNROLL for (size_t p = 0; p < kPairs; ++p) {
          low[p][n] = vmmlaq_s32(low[p][n], rows[p], low_columns);
          high[p][n] = vmmlaq_s32(high[p][n], rows[p], high_columns);
        }
        finish_here(high[kPairs - 1][n]);
      }
    }
    DHAA_UNROLL for (size_t i = 0; i < R * N; ++i) {
      const size_t r = i / N, n = i % N;
      const auto left = (int64x2_t)low[r / 2][n], right = (int64x2_t)high[r / 2][n];
      sums[r][n] += (Ints)(r % 2 ? vzip2q_s64(left, right) : vzip1q_s64(left, right));
    }
  }
};

#include "kernel_body.h"

}  // namespace neon_i8mm
}  // namespace

const Kernel kNeonI8mm = neon_i8mm::make_kernel("neon-i8mm");
DHAA_END_TARGET
#endif

}  // namespace dhaa
#endif
