// The part of kernel_body.h that multiplies quantised rows by a packed matrix, a tile at a time.

inline Shorts add_pairs(Bytes x) { return ((Shorts)x & 0xff) + ((Shorts)x >> 8 & 0xff); }

// A lane of 16 bits takes two adjacent weights from each of four vectors. Its sum is largest if the
// positive weights meet the largest activation and the others meet zero, and least the other way.
bool is_small_panel(const int8_t* panel, size_t depth) {
  if (!InnerLoop::kUsesSmallPanels) return false;
  typedef int8_t SignedBytes __attribute__((vector_size(sizeof(Bytes))));
  constexpr int16_t kLimit = INT16_MAX / kMaxActivation;
  Shorts too_large{};
  for (size_t k = 0; k < depth; k += 16) {
    Bytes positive{}, negative{};
    DHAA_UNROLL for (size_t i = 0; i < 16; i += 4) {
      const Bytes weights = load_bytes(panel + (k + i) * kLanes);
      const Bytes is_negative = (Bytes)((SignedBytes)weights < 0);
      positive += weights & ~is_negative;
      negative -= weights & is_negative;
    }
    too_large |= (add_pairs(positive) > kLimit) | (add_pairs(negative) > kLimit);
  }
  for (size_t i = 0; i < 2 * kLanes; ++i) {
    if (too_large[i]) return false;
  }
  return true;
}

// Where a tile's results go, and what turns its integer sums into them.
struct TileOutput {
  const Range* ranges;                  // [R]
  const float *scales, *sums, *biases;  // [N * kLanes]
  Store mode;
  float* out;
  size_t stride;
};

template <Store Mode, size_t R, size_t N>
DHAA_INLINE void store_tile(const Ints (&products)[R][N], const TileOutput to) {
  DHAA_UNROLL for (size_t n = 0; n < N; ++n) {
    const size_t i = n * kLanes;
    const Floats scale = load(to.scales + i), sum = load(to.sums + i), bias = load(to.biases + i);
    DHAA_UNROLL for (size_t r = 0; r < R; ++r) {
      float* out = to.out + r * to.stride + i;
      Floats y = __builtin_convertvector(products[r][n], Floats) * to.ranges[r].step;
      y = multiply_add(multiply_add(sum, splat(to.ranges[r].low), y), scale, bias);
      if constexpr (Mode == Store::kAdd) y += load(out);
      if constexpr (Mode == Store::kRelu) y = max(y, Floats{});
      store(out, y);
    }
  }
}

// Multiplies `rows` rows by a strip of N panels, in tiles of R rows whose sums stay in registers.
// The last rows get a lower tile, and a narrower strip gets a narrower one.
template <class Loop, size_t R, size_t N>
void matmul_strip(const Loop loop, TileOperands tile, TileOutput to, size_t rows, size_t panels) {
  if constexpr (N > 1) {
    if (panels < N) return matmul_strip<Loop, R, N - 1>(loop, tile, to, rows, panels);
  }
  for (; rows >= R; rows -= R) {
    Ints products[R][N] = {};
    loop.accumulate(tile, products);
    if (to.mode == Store::kSet) store_tile<Store::kSet>(products, to);
    if (to.mode == Store::kAdd) store_tile<Store::kAdd>(products, to);
    if (to.mode == Store::kRelu) store_tile<Store::kRelu>(products, to);
    if (rows == R) return;
    tile.rows += R * tile.depth;
    tile.ahead += tile.depth / 4 * tile.prefetch_step;
    tile.row += R;
    to.ranges += R;
    to.out += R * to.stride;
  }
  if constexpr (R > 1) matmul_strip<Loop, R - 1, N>(loop, tile, to, rows, panels);
}

// A strip of columns stays in the cache while all the rows pass it, and their tiles share the work
// of prefetching the next strip.
template <size_t Rows, size_t Vectors, class Loop>
void matmul_with(const Loop loop, const QuantisedRows& rows, const PackedMatrix& m, Store mode,
                 float* out, size_t stride) {
  if (rows.count == 0) return;
  constexpr size_t kStrip = Vectors * kLanes;
  const size_t tiles = (rows.count + Rows - 1) / Rows;
  const size_t prefetch_step = (4 * kStrip + tiles - 1) / tiles;
  for (size_t column = 0; column < m.width; column += kStrip) {
    const size_t panels = (m.width - column < kStrip ? m.width - column : kStrip) / kLanes;
    bool small_panels = Loop::kUsesSmallPanels;
    for (size_t n = 0; small_panels && n < panels; ++n) {
      small_panels = m.small_panels[column / kLanes + n];
    }
    const int8_t* strip = m.values + column * m.depth;
    const uintptr_t next_strip = reinterpret_cast<uintptr_t>(strip) + kStrip * m.depth;
    matmul_strip<Loop, Rows, Vectors>(
        loop, {rows.values, strip, m.depth, small_panels, next_strip, prefetch_step, 0, column},
        {rows.ranges, m.scales + column, m.sums + column, m.biases + column, mode, out + column,
         stride},
        rows.count, panels);
  }
}

void matmul(const QuantisedRows& rows, const PackedMatrix& m, Store mode, float* out,
            size_t stride) {
  matmul_with<kTileRows, kTileVectors>(InnerLoop{}, rows, m, mode, out, stride);
}
