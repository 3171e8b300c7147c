// Asks the processor, or the operating system, which kernels can run here.
#include "kernel_target.h"

#if defined(DHAA_X86)
#include <cpuid.h>
#elif defined(DHAA_ARM) && defined(__linux__)
#include <sys/auxv.h>
#elif defined(DHAA_ARM) && defined(_WIN32)
#include <windows.h>
#endif

namespace dhaa {
namespace {

#if defined(DHAA_X86)
// `__builtin_cpu_supports` needs a run-time library that clang-cl does not link.
struct Cpuid {
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;  // all zero if the processor lacks the leaf
  explicit Cpuid(unsigned leaf, unsigned subleaf = 0) {
    __get_cpuid_count(leaf, subleaf, &eax, &ebx, &ecx, &edx);
  }
};

bool has_all(unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; }

// Which registers the operating system saves for each thread, as the bits of XCR0.
constexpr unsigned kAvxState = 0x06, kAvx512State = 0xe0;
unsigned saved_registers() {
  if (!has_all(Cpuid(1).ecx, bit_OSXSAVE)) return 0;
  unsigned low, high;
  asm volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
#ifdef __APPLE__
  low |= kAvx512State;  // macOS starts to save these when a thread first uses them
#endif
  return low;
}

std::vector<const Kernel*> tuned_kernels() {
  const Cpuid basic(1), extended(7);
  const unsigned saved = saved_registers();
  const bool avx2 = has_all(saved, kAvxState) && has_all(basic.ecx, bit_AVX | bit_FMA) &&
                    has_all(extended.ebx, bit_AVX2);
  const bool avx512_vnni =
      avx2 && has_all(saved, kAvx512State) && has_all(extended.ecx, bit_AVX512VNNI) &&
      has_all(extended.ebx, bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL);
  std::vector<const Kernel*> found;
  if (avx512_vnni && Cpuid(0).ebx == signature_AMD_ebx) found.push_back(&kAvx512Winograd);
  if (avx512_vnni) found.push_back(&kAvx512Vnni);
#if defined(DHAA_AVX_VNNI) && defined(DHAA_AVX_VNNI_AS_EVEX)
  if (avx512_vnni) found.push_back(&kAvxVnni);
#elif defined(DHAA_AVX_VNNI)
  if (avx2 && extended.eax >= 1 && has_all(Cpuid(7, 1).eax, bit_AVXVNNI))
    found.push_back(&kAvxVnni);
#endif
  if (avx2) found.push_back(&kAvx2);
  if (has_all(basic.ecx, bit_SSSE3)) found.push_back(&kSsse3);
  return found;
}

#elif defined(DHAA_ARM)
struct Extensions {
  bool dot_products, matrix_products;
};

// The numbers are spelt out, since older systems' headers lack their names.
Extensions arm_extensions() {
#if defined(__linux__)
  constexpr unsigned long kAsimdDp = 1 << 20, kI8mm = 1 << 13;
  return {(getauxval(AT_HWCAP) & kAsimdDp) != 0, (getauxval(AT_HWCAP2) & kI8mm) != 0};
#elif defined(__APPLE__)
  return {true, false};  // every Mac with ARM has `sdot`; see DHAA_ARM_I8MM for `smmla`
#elif defined(_WIN32)
  constexpr unsigned long kV82Dp = 43, kSveI8mm = 57;  // PF_ARM_*_INSTRUCTIONS_AVAILABLE
  return {IsProcessorFeaturePresent(kV82Dp) != 0, IsProcessorFeaturePresent(kSveI8mm) != 0};
#else
  return {false, false};
#endif
}

std::vector<const Kernel*> tuned_kernels() {
  [[maybe_unused]] const Extensions has = arm_extensions();
  std::vector<const Kernel*> found;
#ifdef DHAA_ARM_I8MM
  if (has.dot_products && has.matrix_products) found.push_back(&kNeonI8mm);
#endif
#ifdef DHAA_ARM_DOT
  if (has.dot_products) found.push_back(&kNeonDot);
#endif
  found.push_back(&kNeon);
  return found;
}

#else
std::vector<const Kernel*> tuned_kernels() { return {}; }
#endif

}  // namespace

std::vector<const Kernel*> available_kernels() {
  std::vector<const Kernel*> found = tuned_kernels();
  found.push_back(&kPortable);
  return found;
}

}  // namespace dhaa
