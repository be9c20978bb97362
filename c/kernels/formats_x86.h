/* The 16-bit formats of formats.h for AVX2 and AVX-512, where compilers do poorly on their own. */
#ifndef PYCOLL_KERNELS_FORMATS_X86_H
#define PYCOLL_KERNELS_FORMATS_X86_H

#include <immintrin.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define X86_INLINE static inline __attribute__((always_inline, unused))

#define any_nan_256(x, y) _mm256_movemask_ps(_mm256_cmp_ps(x, y, _CMP_UNORD_Q))
#define one_nan_256(x)                                                                             \
    _mm256_blendv_ps(x, _mm256_set1_ps(__builtin_nanf("")), _mm256_cmp_ps(x, x, _CMP_UNORD_Q))

#ifdef __AVX512F__
typedef float floats __attribute__((vector_size(64)));
#define widen_halves(in) _mm512_cvtph_ps(_mm256_loadu_si256(in))
#define round_halves(out, x) _mm256_storeu_si256(out, _mm512_maskz_cvtps_ph(0xffff, x, 0))
#define any_nan(x, y) _mm512_cmp_ps_mask(x, y, _CMP_UNORD_Q)
#define one_nan(x) _mm512_mask_mov_ps(x, any_nan(x, x), _mm512_set1_ps(__builtin_nanf("")))
#define join_halves(low, high)                                                                     \
    _mm512_ternarylogic_epi32((__m512i)(low), (__m512i)(high), _mm512_set1_epi32(0xffff), 0xe4)
#define add_one_above_half(x, y)                                                                   \
    _mm512_mask_sub_epi16(x, _mm512_cmpgt_epu16_mask(y, _mm512_set1_epi16(INT16_MIN)), x,          \
                          _mm512_set1_epi16(-1))
typedef __m512i halves;
#else
typedef float floats __attribute__((vector_size(32)));
#define widen_halves(in) _mm256_cvtph_ps(_mm_loadu_si128(in))
#define round_halves(out, x) _mm_storeu_si128(out, _mm256_cvtps_ph(x, 0))
#define any_nan any_nan_256
#define one_nan one_nan_256
#define join_halves(low, high) _mm256_blend_epi16((__m256i)(low), (__m256i)(high), 0xaa)
#define add_one_above_half(x, y)                                                                   \
    _mm256_sub_epi16(x, _mm256_srai_epi16(_mm256_subs_epu16(y, _mm256_set1_epi16(1)), 15))
typedef __m256i halves;
#endif

typedef uint32_t words __attribute__((vector_size(sizeof(floats))));
typedef floats f16_bulk_number, bf16_twin_number;
typedef float f16_twin_number __attribute__((vector_size(32)));
enum {
    f16_bulk_lanes = sizeof(floats) / sizeof(float),
    f16_twin_lanes = 2 * sizeof(__m256) / sizeof(float),
    bf16_twin_lanes = 2 * f16_bulk_lanes
};

X86_INLINE floats f16_bulk_load_value(const void *in, size_t i) {
    return widen_halves((const void *)((const char *)in + 2 * i));
}

X86_INLINE floats f16_bulk_load_partial(const void *in, size_t i) {
    floats x;
    memcpy(&x, (const char *)in + 4 * i, sizeof x);
    return x;
}

X86_INLINE void f16_bulk_store_value(void *out, size_t i, floats x) {
    round_halves((void *)((char *)out + 2 * i), one_nan(x));
}

X86_INLINE void f16_bulk_store_partial(void *out, size_t i, floats x) {
    x = one_nan(x);
    memcpy((char *)out + 4 * i, &x, sizeof x);
}

/* 256 bits under AVX-512 too: Zen 4 converts a quarter more float16 a second that way. */
X86_INLINE f16_twin_number f16_twin_load(const void *in, size_t i, size_t twin) {
    return _mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)((const char *)in + 2 * i) + twin));
}

X86_INLINE void f16_twin_store(void *out, size_t i, f16_twin_number x, f16_twin_number y) {
    if (__builtin_expect(any_nan_256(x, y) != 0, 0)) {
        x = one_nan_256(x);
        y = one_nan_256(y);
    }
    __m128i *both = (__m128i *)((char *)out + 2 * i);
    _mm_storeu_si128(both, _mm256_cvtps_ph(x, 0));
    _mm_storeu_si128(both + 1, _mm256_cvtps_ph(y, 0));
}

X86_INLINE floats bf16_twin_load(const void *in, size_t i, size_t twin) {
    words both;
    memcpy(&both, (const char *)in + 2 * i, sizeof both);
    return (floats)(twin == 0 ? both << 16 : both & 0xffff0000U);
}

/* Round both twins at once, in 16-bit lanes. AVX512-BF16 cannot: it flushes subnormals. */
X86_INLINE void bf16_twin_store(void *out, size_t i, floats x, floats y) {
    /* NaNs are rare, and one comparison rules them out in two vectors. */
    if (__builtin_expect(any_nan(x, y) != 0, 0)) {
        x = one_nan(x);
        y = one_nan(y);
    }
    halves kept = join_halves((words)x >> 16, y);
    halves dropped = join_halves(x, (words)y << 16);
    /* With the last kept bit added, a tie is above one half just if it must go up to be even. */
    halves rest = (halves)((words)dropped | ((words)kept & 0x00010001U));
    halves rounded = add_one_above_half(kept, rest);
    memcpy((char *)out + 2 * i, &rounded, sizeof rounded);
}

#endif
