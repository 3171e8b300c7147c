// A kernel's matmul for rows that are mostly zeros, which kernel_body.h includes.
//
// A ReLU leaves about one in twenty of a trained model's units above zero. This matmul reads only
// those units' weights, from a copy of the matrix that keeps each unit's weights together. It gives
// the same integers as `matmul`, so a row's result does not depend on which of the two ran.

// Interleaves the lower or the upper halves of two vectors, `Size` bytes at a time. Each 16 bytes
// are treated alone, which makes this one instruction everywhere. The recursion builds the list
// `From` of where each byte comes from, last first, since the compiler must see constants.
constexpr uint8_t interleaved_from(size_t byte, size_t size, bool upper) {
  const size_t element = byte % 16 / size, half = byte / 16 * 16 + (upper ? 8 : 0);
  return static_cast<uint8_t>(element % 2 * sizeof(Bytes) + half + element / 2 * size +
                              byte % size);
}

template <size_t Size, bool Upper, size_t Left = sizeof(Bytes), uint8_t... From>
struct Interleave
    : Interleave<Size, Upper, Left - 1, interleaved_from(Left - 1, Size, Upper), From...> {};

template <size_t Size, bool Upper, uint8_t... From>
struct Interleave<Size, Upper, 0, From...> {
  DHAA_INLINE static Bytes of(Bytes a, Bytes b) {
#ifdef __clang__
    return __builtin_shufflevector(a, b, From...);
#else
    return __builtin_shuffle(a, b, Bytes{From...});
#endif
  }
};

// Turns a vector of weights of each of four units into a vector of each of four panels. Doing it
// three times changes nothing, so doing it twice goes the other way.
DHAA_INLINE void units_to_panels(Bytes (&x)[4]) {
  const Bytes a = Interleave<1, false>::of(x[0], x[1]), b = Interleave<1, true>::of(x[0], x[1]);
  const Bytes c = Interleave<1, false>::of(x[2], x[3]), d = Interleave<1, true>::of(x[2], x[3]);
  x[0] = Interleave<2, false>::of(a, c);
  x[1] = Interleave<2, true>::of(a, c);
  x[2] = Interleave<2, false>::of(b, d);
  x[3] = Interleave<2, true>::of(b, d);
}

void pack_by_unit(const PackedMatrix& m, int8_t* by_unit) {
  const size_t stride = unit_stride(m.width);
  for (size_t k = 0; k < m.depth; k += 4) {
    for (size_t column = 0; column < stride; column += 4 * kLanes) {
      Bytes x[4] = {};
      for (size_t n = 0, at = column; n < 4 && at < m.width; ++n, at += kLanes) {
        x[n] = load_bytes(m.values + at * m.depth + k * kLanes);
      }
      units_to_panels(x);
      units_to_panels(x);
      for (size_t i = 0; i < 4; ++i) {
        __builtin_memcpy(by_unit + (k + i) * stride + column, &x[i], sizeof(Bytes));
      }
    }
  }
}

// Lists the places in a row that are not zero, and counts them. It may write 8 values too many.
inline size_t list_active(const int8_t* row, size_t depth, uint32_t* places) {
  size_t count = 0;
  for (size_t k = 0; k < depth; k += sizeof(Bytes)) {
    Shorts x{};
    if (k + sizeof x <= depth) {
      x = (Shorts)load_bytes(row + k);
    } else {
      __builtin_memcpy(&x, row + k, depth - k);
    }
    // The lower half of the mask is of the even places, and the upper half of the odd ones.
    uint64_t mask =
        mask_at_least(x & 0xff, 1 + Shorts{}) | uint64_t{mask_at_least(x, 0x100 + Shorts{})} << 32;
    const size_t end = count + static_cast<size_t>(__builtin_popcountll(mask));
    do {  // Eight at a time, since the end of a loop over single bits could not be predicted.
      DHAA_UNROLL for (size_t i = 0; i < 8; ++i, mask &= mask - 1) {
        auto bit = static_cast<uint32_t>(__builtin_ctzll(mask | uint64_t{1} << 63));
        asm("" : "+r"(bit));  // keeps the compiler from gathering these into a vector, slowly
        places[count++] = static_cast<uint32_t>(k) + (2 * bit | bit >> 5) % 64;
      }
    } while (mask);
    count = end;
  }
  return count;
}

// Adds one row's products with up to 4 * N panels from `column` on. `active` lists `count` of the
// row's units, and `values` has their activations. Both go on into the next row, for prefetching.
template <size_t N>
DHAA_INLINE void add_sparse_tile(const uint32_t* active, const int8_t* values, size_t count,
                                 const Range* range, const PackedMatrix& m, size_t column,
                                 float* out) {
  const size_t stride = unit_stride(m.width);
  if constexpr (N > 1) {
    if (column + N * sizeof(Bytes) > stride) {
      return add_sparse_tile<N - 1>(active, values, count, range, m, column, out);
    }
  }
  const int8_t* weights = m.by_unit + column;
  Ints products[4 * N][1][1] = {};
  for (size_t i = 0; i < count; i += 4) {
    const Bytes activations = repeat_four_bytes(values + i);
    DHAA_UNROLL for (size_t n = 0; n < N; ++n) {
      Bytes x[4];
      DHAA_UNROLL for (size_t u = 0; u < 4; ++u) {
        const size_t offset = n * sizeof(Bytes);
        x[u] = load_bytes(weights + active[i + u] * stride + offset);
        if (offset % 64 == 0)
          __builtin_prefetch(weights + active[i + u + kUnitsAhead] * stride + offset);
      }
      units_to_panels(x);
      DHAA_UNROLL for (size_t p = 0; p < 4; ++p) {
        Ints& sums = products[4 * n + p][0][0];
        sums = add_dot_products(sums, activations, x[p]);
      }
    }
  }
  DHAA_UNROLL for (size_t p = 0; p < 4 * N; ++p) {
    const size_t at = column + p * kLanes;
    if (at >= m.width) break;
    store_tile<Store::kAdd>(
        products[p], {range, m.scales + at, m.sums + at, m.biases + at, Store::kAdd, out + at, 0});
  }
}

bool add_sparse_matmul(const QuantisedRows& rows, const PackedMatrix& m, uint32_t* scratch,
                       float* out, size_t stride) {
  // A unit takes about six times as long here as in a dense tile, unless there are few rows.
  const size_t most_per_row = m.depth / (rows.count < 3 ? 2 : 6);
  uint32_t *ends = scratch, *active = scratch + rows.count;
  int8_t* values = rows.scratch;
  size_t total = 0;
  for (size_t r = 0; r < rows.count; ++r) {
    const int8_t* row = rows.values + r * m.depth;
    const size_t end = total + list_active(row, m.depth, active + total);
    // A few rows are enough to tell that the rest will not do.
    if (end > most_per_row * (r + 3 < rows.count ? r + 3 : rows.count)) return false;
    for (; total < end; ++total) values[total] = row[active[total]];
    for (; total % 4; ++total) {
      active[total] = 0;
      values[total] = 0;
    }
    ends[r] = static_cast<uint32_t>(total);
  }
  for (size_t i = 0; i < kUnitsAhead; ++i) active[total + i] = 0;
  constexpr size_t kVectors = kLanes == 16 ? 4 : 2;
  for (size_t column = 0; column < m.width; column += kVectors * sizeof(Bytes)) {
    for (size_t r = 0, start = 0; r < rows.count; start = ends[r++]) {
      add_sparse_tile<kVectors>(active + start, values + start, ends[r] - start, rows.ranges + r, m,
                                column, out + r * stride);
    }
  }
  return true;
}
