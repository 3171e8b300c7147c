// A matmul for AMD's processors with AVX-512, which kernel_avx512.cpp includes.
//
// They have four vector units, of which only two multiply. Winograd's identity for inner products
// gives the other two a share of the work, by trading one multiplication for two additions:
//     a0 b0 + a1 b1 = (a0 + b1) (a1 + b0) - a0 a1 - b0 b1
// The sum of a0 a1 depends on the row alone, and that of b0 b1 on the column alone. Activations and
// weights have seven bits, so each sum of the two fits a byte if a0 is raised by 64 and a1 lowered
// by 64. The result is exactly that of the plain matmul.
//
// Of each 12 inputs, the first four are a0 and the next four a1. The last four are multiplied in
// the plain way, which keeps all four units busy.

constexpr size_t kTriple = 12;
constexpr uint8_t kShift = 64;

// The sum of (b1 + 64) (b0 - 64), which is what the paired inputs give for a row of zeros.
void winograd_column_terms(const int8_t* panel, size_t depth, int32_t* terms) {
  Ints sums{};
  for (size_t k = 0; k + kTriple <= depth; k += kTriple) {
    const Bytes b0 = load_bytes(panel + k * kLanes), b1 = load_bytes(panel + (k + 4) * kLanes);
    sums = add_dot_products(sums, b1 + kShift, b0 - kShift);
  }
  __builtin_memcpy(terms, &sums, sizeof sums);
}

// A bit for each lane of a vector that lies within its first so many bytes.
inline uint32_t lanes_below(size_t bytes) { return bytes >= 64 ? 0xffffu : (1u << bytes / 4) - 1; }

// Copies up to `kShiftedRows` rows with their a0 raised and their a1 lowered. Stores each row's sum
// of those products, less the sum for a row of zeros, which the columns' terms already hold.
constexpr size_t kShiftedRows = 4;
inline void shift_rows(const int8_t* rows, size_t count, size_t depth, int8_t* shifted,
                       int8_t* terms) {
  const size_t paired = depth / kTriple * kTriple;
  const __m512i up = _mm512_set1_epi8(kShift), down = _mm512_set1_epi8(-kShift);
  __m512i sums[kShiftedRows] = {};
  // Every third bit, from the vector's first lane that holds an a0. A vector has 1 + 5 * 3 lanes.
  uint32_t pattern = 0x49249249;
  for (size_t k = 0; k < depth; k += 64, pattern = pattern >> 1 | pattern << 2) {
    const uint32_t in_pairs = lanes_below(paired > k ? paired - k : 0);
    const auto present = static_cast<__mmask16>(lanes_below(depth - k));
    const auto is_a0 = static_cast<__mmask16>(pattern & in_pairs);
    const auto is_a1 = static_cast<__mmask16>(pattern >> 2 & in_pairs);
    const __m512i shifts = _mm512_mask_mov_epi32(_mm512_maskz_mov_epi32(is_a0, up), is_a1, down);
    DHAA_UNROLL for (size_t r = 0; r < kShiftedRows; ++r) {
      const size_t at = at_most(r, count - 1) * depth + k;
      const __m512i x = _mm512_add_epi8(_mm512_maskz_loadu_epi32(present, rows + at), shifts);
      const __m512i partners =
          _mm512_add_epi8(_mm512_maskz_loadu_epi32(is_a0, rows + at + 4), down);
      sums[r] = _mm512_mask_dpbusd_epi32(sums[r], is_a0, x, partners);
      _mm512_mask_storeu_epi32(shifted + at, present, x);
    }
  }
  DHAA_UNROLL for (size_t r = 0; r < kShiftedRows; ++r) {
    Ints total = (Ints)sums[r];
    DHAA_UNROLL for (int stride = 8; stride >= 1; stride /= 2) {
      total += (Ints)permute((Floats)total, lane_numbers() ^ stride);
    }
    const int32_t term = total[0] + static_cast<int32_t>(paired / 3) * kShift * kShift;
    __builtin_memcpy(terms + 4 * at_most(r, count - 1), &term, sizeof term);
  }
}

// The instructions are spelt out, because GCC would copy the sums from one register to another.
struct WinogradLoop {
  static constexpr bool kUsesSmallPanels = false;
  const int8_t* row_terms;  // an int32 for each row
  const int32_t* column_terms;

  template <size_t R, size_t N>
  DHAA_INLINE void accumulate(const TileOperands tile, Ints (&sums)[R][N]) const {
    DHAA_UNROLL for (size_t n = 0; n < N; ++n) {
      const Ints start = -(Ints)load_bytes(column_terms + tile.column + n * kLanes);
      DHAA_UNROLL for (size_t r = 0; r < R; ++r) {
        sums[r][n] = start - (Ints)repeat_four_bytes(row_terms + 4 * (tile.row + r));
      }
    }
    size_t k = 0;
    uintptr_t ahead = tile.ahead;
    for (; k + kTriple <= tile.depth; k += kTriple) {
      DHAA_UNROLL for (size_t i = 0; i < kTriple; i += 4) __builtin_prefetch(
          reinterpret_cast<const void*>(ahead + i / 4 * tile.prefetch_step), 0, 2);
      ahead += 3 * tile.prefetch_step;
      add_paired(tile, k, sums);
      add_plain(tile, k + 8, sums);
    }
    for (; k < tile.depth; k += 4) add_plain(tile, k, sums);
  }

  template <size_t R, size_t N>
  DHAA_INLINE static void add_paired(const TileOperands& tile, size_t k, Ints (&sums)[R][N]) {
    Bytes b0[N], b1[N];
    DHAA_UNROLL for (size_t n = 0; n < N; ++n) {
      b0[n] = tile.weights(n, k);
      b1[n] = tile.weights(n, k + 4);
    }
    DHAA_UNROLL for (size_t r = 0; r < R; ++r) {
      const Bytes a0 = tile.activations(r, k), a1 = tile.activations(r, k + 4);
      DHAA_UNROLL for (size_t n = 0; n < N; ++n) {
        Bytes left, right;
        asm volatile("vpaddb %3, %4, %1\n\tvpaddb %5, %6, %2\n\tvpdpbusd %2, %1, %0"
                     : "+v"(sums[r][n]), "=&v"(left), "=&v"(right)
                     : "v"(a0), "v"(b1[n]), "v"(a1), "v"(b0[n]));
      }
    }
  }

  template <size_t R, size_t N>
  DHAA_INLINE static void add_plain(const TileOperands& tile, size_t k, Ints (&sums)[R][N]) {
    Bytes b[N];
    DHAA_UNROLL for (size_t n = 0; n < N; ++n) b[n] = tile.weights(n, k);
    DHAA_UNROLL for (size_t r = 0; r < R; ++r) {
      const Bytes a = tile.activations(r, k);
      DHAA_UNROLL for (size_t n = 0; n < N; ++n) {
        asm volatile("vpdpbusd %2, %1, %0" : "+v"(sums[r][n]) : "v"(a), "v"(b[n]));
      }
    }
  }
};

void winograd_matmul(const QuantisedRows& rows, const PackedMatrix& m, Store mode, float* out,
                     size_t stride) {
  // A row or two wait for the weights to arrive, and the terms of a very long row would overflow.
  if (rows.count < 3 || m.depth > 1 << 15) return matmul(rows, m, mode, out, stride);
  int8_t *shifted = rows.scratch, *row_terms = shifted + rows.count * m.depth;
  for (size_t r = 0; r < rows.count; r += kShiftedRows) {
    shift_rows(rows.values + r * m.depth, rows.count - r, m.depth, shifted + r * m.depth,
               row_terms + 4 * r);
  }
  const WinogradLoop loop{row_terms, m.column_terms};
  const QuantisedRows input{shifted, rows.ranges, rows.count, nullptr};
  matmul_with<4, 4>(loop, input, m, mode, out, stride);
}

constexpr Kernel make_winograd_kernel(const char* name) {
  Kernel kernel = make_kernel(name);
  kernel.matmul = winograd_matmul;
  kernel.column_terms = winograd_column_terms;
  return kernel;
}
