// A kernel's vector types, and the two inner loops of a matmul that several kernels share.
//
// The file that includes this one has defined kLanes, the number of floats in a vector.

typedef float Floats __attribute__((vector_size(4 * kLanes)));
typedef int32_t Ints __attribute__((vector_size(4 * kLanes)));
typedef int16_t Shorts __attribute__((vector_size(4 * kLanes)));
typedef uint32_t Words __attribute__((vector_size(4 * kLanes)));
typedef uint16_t UnsignedShorts __attribute__((vector_size(4 * kLanes)));
typedef uint8_t Bytes __attribute__((vector_size(4 * kLanes)));

inline Bytes load_bytes(const void* from) {
  Bytes bytes;
  __builtin_memcpy(&bytes, from, sizeof bytes);
  return bytes;
}

inline Bytes repeat_four_bytes(const void* from) {
  int32_t bytes;
  __builtin_memcpy(&bytes, from, sizeof bytes);
  return (Bytes)(bytes + Ints{});
}

// The integers that one tile of a matmul multiplies.
struct TileOperands {
  const int8_t* rows;    // [R][depth]
  const int8_t* panels;  // [N][depth / 4][kLanes][4]
  size_t depth;
  bool small_panels;  // whether `Kernel::is_small_panel` holds for all N panels
  // Weights that a later tile needs are prefetched from `ahead` on, at `prefetch_step` bytes for
  // each 4 of depth. The address may lie past the matrix, where a prefetch does nothing.
  uintptr_t ahead;
  size_t prefetch_step;
  size_t row, column;  // where the tile is in the product

  Bytes activations(size_t r, size_t k) const { return repeat_four_bytes(rows + r * depth + k); }
  Bytes weights(size_t n, size_t k) const { return load_bytes(panels + (n * depth + k) * kLanes); }
  void prefetch(size_t k) const {
    __builtin_prefetch(reinterpret_cast<const void*>(ahead + k / 4 * prefetch_step), 0, 2);
  }
};

// The inner loop for processors that add four products of bytes to 32 bits in one instruction.
template <Ints (*AddDotProducts)(Ints, Bytes, Bytes)>
struct DotProductLoop {
  static constexpr bool kUsesSmallPanels = false;

  template <size_t R, size_t N>
  DHAA_INLINE static void accumulate(const TileOperands tile, Ints (&sums)[R][N]) {
    for (size_t k = 0; k < tile.depth; k += 4) {
      tile.prefetch(k);
      DHAA_UNROLL for (size_t r = 0; r < R; ++r) {
        const Bytes activations = tile.activations(r, k);
        DHAA_UNROLL for (size_t n = 0; n < N; ++n) {
          sums[r][n] = AddDotProducts(sums[r][n], activations, tile.weights(n, k));
        }
      }
    }
  }
};

// The inner loop for processors that add two products of bytes to 16 bits. `Widen` adds each two
// such sums to 32 bits, and costs as much as a multiplication, so it is put off for as long as 16
// bits are sure to hold the sum: for four products, or for eight in small panels.
template <Shorts (*AddPairProducts)(Shorts, Bytes, Bytes), Ints (*Widen)(Shorts)>
struct PairProductLoop {
  static constexpr bool kUsesSmallPanels = true;

  template <size_t R, size_t N>
  DHAA_INLINE static void accumulate(const TileOperands tile, Ints (&sums)[R][N]) {
    tile.small_panels ? accumulate_by<16>(tile, sums) : accumulate_by<8>(tile, sums);
  }

  template <size_t Run, size_t R, size_t N>
  DHAA_INLINE static void accumulate_by(const TileOperands tile, Ints (&sums)[R][N]) {
    for (size_t k = 0; k < tile.depth; k += Run) {
      tile.prefetch(k);
      Shorts pairs[R][N] = {};
      DHAA_UNROLL for (size_t i = 0; i < Run; i += 4) {
        DHAA_UNROLL for (size_t r = 0; r < R; ++r) {
          const Bytes activations = tile.activations(r, k + i);
          DHAA_UNROLL for (size_t n = 0; n < N; ++n) {
            pairs[r][n] = AddPairProducts(pairs[r][n], activations, tile.weights(n, k + i));
          }
        }
      }
      DHAA_UNROLL for (size_t i = 0; i < R * N; ++i) {
        sums[i / N][i % N] += Widen(pairs[i / N][i % N]);
      }
    }
  }
};
