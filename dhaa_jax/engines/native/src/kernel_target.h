// What a file that defines a kernel needs of the compiler, and which kernels the compiler can
// build.
#pragma once

#include "kernel.h"

#if !defined(__GNUC__) && !defined(__clang__)
#error "The kernels are written in GCC's vector extensions, so they need GCC, Clang or clang-cl."
#endif
#if defined(_MSC_VER) && __clang_major__ < 19
#error "clang-cl declares the intrinsics of every instruction set only from version 19 on."
#endif

#if defined(__x86_64__)
#define DHAA_X86 1
#if __has_include(<avxvnniintrin.h>)
#define DHAA_AVX_VNNI 1
#endif
#elif defined(__aarch64__) && !defined(__AARCH64EB__)
#define DHAA_ARM 1
#if defined(__ARM_FEATURE_DOTPROD) || __GNUC__ >= 10 || __clang_major__ >= 16
#define DHAA_ARM_DOT 1
#endif
// Apple's cores multiply no faster with `smmla` than with `sdot`, which needs no shuffles.
#if !defined(__APPLE__) && (__GNUC__ >= 10 || __clang_major__ >= 16)
#define DHAA_ARM_I8MM 1
#endif
#endif

#define DHAA_PRAGMA(text) _Pragma(#text)

// The functions between these two may use the named instruction sets, whatever the build's flags.
#ifdef __clang__
#define DHAA_BEGIN_TARGET(sets) \
  DHAA_PRAGMA(clang attribute push(__attribute__((target(sets))), apply_to = function))
#define DHAA_END_TARGET DHAA_PRAGMA(clang attribute pop)
#else
#define DHAA_BEGIN_TARGET(sets) DHAA_PRAGMA(GCC push_options) DHAA_PRAGMA(GCC target(sets))
#define DHAA_END_TARGET DHAA_PRAGMA(GCC pop_options)
#endif

// An array of vectors stays in registers only if its loops are unrolled and its users inlined.
#ifdef __clang__
#define DHAA_UNROLL DHAA_PRAGMA(unroll)
#else
#define DHAA_UNROLL DHAA_PRAGMA(GCC unroll 32)
#endif
#define DHAA_INLINE __attribute__((always_inline)) inline

namespace dhaa {

// Each is defined only if the macros above say that it is built.
extern const Kernel kAvx512Winograd, kAvx512Vnni, kAvxVnni, kAvx2, kSsse3, kNeonI8mm, kNeonDot,
    kNeon, kPortable;

}  // namespace dhaa
