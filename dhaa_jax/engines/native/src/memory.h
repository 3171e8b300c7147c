// Aligned storage, and the check that guards the engine's boundary.
#pragma once

#include <algorithm>
#include <cstddef>
#include <new>
#include <stdexcept>
#include <vector>

namespace dhaa {

inline void require(bool holds, const char* message) {
  if (!holds) throw std::invalid_argument(message);
}

template <class T>
struct CacheLineAllocator {
  using value_type = T;
  static constexpr std::align_val_t kAlignment{64};

  CacheLineAllocator() = default;
  template <class U>
  CacheLineAllocator(const CacheLineAllocator<U>&) {}

  T* allocate(size_t count) {
    return static_cast<T*>(::operator new(count * sizeof(T), kAlignment));
  }
  void deallocate(T* memory, size_t) { ::operator delete(memory, kAlignment); }
  bool operator==(const CacheLineAllocator&) const { return true; }
  bool operator!=(const CacheLineAllocator&) const { return false; }
};

template <class T>
using Buffer = std::vector<T, CacheLineAllocator<T>>;

// Grows a buffer to at least `count` values, and returns its start.
template <class T>
T* ensure_size(Buffer<T>& buffer, size_t count) {
  if (buffer.size() < count) buffer.resize(count);
  return buffer.data();
}

// Hands out floats that stay in place until `reset`, and then uses the same memory again.
class Arena {
 public:
  float* take(size_t count) {
    while (block_ < blocks_.size() && used_ + count > blocks_[block_].size()) ++block_, used_ = 0;
    if (block_ == blocks_.size()) blocks_.emplace_back(std::max(count, kBlock));
    used_ += count;
    return blocks_[block_].data() + used_ - count;
  }

  // Frees the blocks that only an unusually long sentence needed.
  void reset() {
    blocks_.resize(std::min(blocks_.size(), kBlocksKept));
    block_ = used_ = 0;
  }

 private:
  static constexpr size_t kBlock = 1 << 18, kBlocksKept = 16;
  std::vector<Buffer<float>> blocks_;
  size_t block_ = 0, used_ = 0;
};

}  // namespace dhaa
