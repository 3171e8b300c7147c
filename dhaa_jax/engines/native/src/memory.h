// Aligned storage, and the check that guards the engine's boundary.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <new>
#include <stdexcept>
#include <vector>

#ifdef __linux__
#include <sys/mman.h>
#endif

namespace dhaa {

inline void require(bool holds, const char* message) {
  if (!holds) throw std::invalid_argument(message);
}

constexpr size_t kCacheLine = 64, kHugePage = 2 << 20;

// Aligns to a cache line. A large allocation is aligned to a huge page and, on Linux, asks for such
// pages, each of which saves 511 page faults.
template <class T>
struct AlignedAllocator {
  using value_type = T;

  AlignedAllocator() = default;
  template <class U>
  AlignedAllocator(const AlignedAllocator<U>&) {}

  static T* allocate(size_t count) {
    void* memory = ::operator new(count * sizeof(T), alignment(count));
#ifdef MADV_HUGEPAGE
    if (const size_t pages = count * sizeof(T) / kHugePage) {
      madvise(memory, pages * kHugePage, MADV_HUGEPAGE);  // only advice, so a refusal is harmless
    }
#endif
    return static_cast<T*>(memory);
  }
  static void deallocate(T* memory, size_t count) { ::operator delete(memory, alignment(count)); }
  bool operator==(const AlignedAllocator&) const { return true; }
  bool operator!=(const AlignedAllocator&) const { return false; }

 private:
  static std::align_val_t alignment(size_t count) {
    return std::align_val_t{count * sizeof(T) < kHugePage ? kCacheLine : kHugePage};
  }
};

template <class T>
using Buffer = std::vector<T, AlignedAllocator<T>>;

// Grows a buffer to at least `count` values, and returns its start.
template <class T>
T* ensure_size(Buffer<T>& buffer, size_t count) {
  if (buffer.size() < count) buffer.resize(count);
  return buffer.data();
}

// Lends pages of floats, which stay in place and are not initialised. The page that came back last
// is lent first, since it is the likeliest to be in the processor's cache.
class PagePool {
 public:
  // Sets the floats in a page. No page may be on loan.
  void reset(size_t page_size) {
    page_size_ = page_size;
    returned_.clear();
    block_ = used_ = made_ = 0;
  }

  float* take() {
    if (returned_.empty()) return new_page();
    float* page = returned_.back();
    returned_.pop_back();
    return page;
  }

  void give_back(float* page) noexcept { returned_.push_back(page); }

  // Frees the memory that only an unusually long sentence needed. No page may be on loan.
  void shrink(size_t blocks_kept) {
    while (blocks_.size() > blocks_kept) blocks_.pop_back();
    reset(page_size_);
  }

 private:
  struct Deallocate {
    size_t count;
    void operator()(float* memory) const { AlignedAllocator<float>::deallocate(memory, count); }
  };
  using Block = std::unique_ptr<float, Deallocate>;
  static size_t size(const Block& block) { return block.get_deleter().count; }

  float* new_page() {
    // With room for every page, `give_back` never has to allocate.
    if (++made_ > returned_.capacity()) returned_.reserve(2 * made_);
    while (block_ < blocks_.size() && used_ + page_size_ > size(blocks_[block_])) {
      ++block_;
      used_ = 0;
    }
    if (block_ == blocks_.size()) {
      const size_t floats = std::max(page_size_, kBlock);
      blocks_.push_back(Block(AlignedAllocator<float>::allocate(floats), Deallocate{floats}));
    }
    used_ += page_size_;
    return blocks_[block_].get() + used_ - page_size_;
  }

  static constexpr size_t kBlock = kHugePage / sizeof(float);
  std::vector<Block> blocks_;
  std::vector<float*> returned_;
  size_t page_size_ = 0, made_ = 0;  // the floats in a page, and the pages cut from the blocks
  size_t block_ = 0, used_ = 0;  // the block that the next page is cut from, and its floats in use
};

}  // namespace dhaa
