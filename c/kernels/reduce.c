/* Choose an instruction set, and run its loops over any number of inputs. */
#include "kernels/table.h"

#include <stdatomic.h>
#include <stdint.h>
#include <string.h>

#ifdef PYCOLL_HAVE_AVX2
#include <cpuid.h>
#endif
#ifdef PYCOLL_HAVE_SVE
#include <sys/auxv.h>
#endif

/* Running results stay in the L1 cache while the inputs stream past. */
enum { BLOCK_BYTES = 8192 };

/* A vector that straddles two cache lines costs double, which long arrays repay avoiding. */
enum { VECTOR_BYTES = 64, ALIGN_FROM_BYTES = 16384 };

typedef struct {
    const char *name;
    const pycoll_kernel_table *table;
    bool (*runs_here)(void);
} instruction_set;

static bool always(void) {
    return true;
}

#ifdef PYCOLL_HAVE_AVX2
static bool has_avx2(void) {
    unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
    /* Old compilers cannot ask __builtin_cpu_supports about F16C. */
    return __builtin_cpu_supports("avx2") && __get_cpuid(1, &eax, &ebx, &ecx, &edx) &&
           (ecx & bit_F16C) != 0;
}
#endif

#ifdef PYCOLL_HAVE_AVX512
static bool has_avx512(void) {
    return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
           __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
}
#endif

#ifdef PYCOLL_HAVE_SVE
static bool has_sve(void) {
    const unsigned long hwcap_sve = 1UL << 22; /* Linux's HWCAP_SVE, which old C libraries lack */
    return (getauxval(AT_HWCAP) & hwcap_sve) != 0;
}
#endif

/* The fastest first. */
static const instruction_set sets[] = {
#ifdef PYCOLL_HAVE_AVX512
    {"avx512", &pycoll_kernels_avx512, has_avx512},
#endif
#ifdef PYCOLL_HAVE_AVX2
    {"avx2", &pycoll_kernels_avx2, has_avx2},
#endif
#ifdef PYCOLL_HAVE_SVE
    {"sve", &pycoll_kernels_sve, has_sve},
#endif
#ifdef PYCOLL_HAVE_NEON
    {"neon", &pycoll_kernels_neon, always},
#endif
    {"scalar", &pycoll_kernels_scalar, always},
};

enum { SETS = sizeof sets / sizeof *sets };

static _Atomic(const instruction_set *) chosen;

static const instruction_set *set_in_use(void) {
    const instruction_set *set = atomic_load_explicit(&chosen, memory_order_relaxed);
    if (set == NULL) {
        for (set = sets; set < &sets[SETS - 1] && !set->runs_here(); set++) {
        }
        atomic_store_explicit(&chosen, set, memory_order_relaxed);
    }
    return set;
}

const char *pycoll_kernel_name(void) {
    return set_in_use()->name;
}

bool pycoll_kernel_select(const char *name) {
    for (size_t i = 0; i < SETS; i++) {
        if (strcmp(name, sets[i].name) == 0 && sets[i].runs_here()) {
            atomic_store_explicit(&chosen, &sets[i], memory_order_relaxed);
            return true;
        }
    }
    return false;
}

/* One call's loops, and its length in their words. */
typedef struct {
    const pycoll_loops *loops;
    pycoll_mean mean;
    size_t words;
} job;

static inline job job_of(const pycoll_reduction *reduction, size_t count) {
    job work = {set_in_use()->table->loops[reduction->dtype][reduction->op], {1, 1}, 0};
    size_t bytes = count * pycoll_dtype_bytes(reduction->dtype);
    work.words = bytes >> __builtin_ctz(work.loops->word_bytes[PYCOLL_VALUE]);
    if (reduction->op == PYCOLL_AVG && reduction->ranks > 1) {
        int doublings = 32 - __builtin_clz((unsigned)reduction->ranks - 1);
        work.mean.scale = 1 / (double)(UINT64_C(1) << doublings);
        work.mean.divisor = reduction->ranks * work.mean.scale;
    }
    return work;
}

/* How many words to take first, so that the rest of `out` is aligned for vectors. */
static inline size_t head_words(const job *work, const void *out, pycoll_form form) {
    size_t word_bytes = work->loops->word_bytes[form];
    return work->words * word_bytes < ALIGN_FROM_BYTES
               ? 0
               : -(uintptr_t)out % VECTOR_BYTES / word_bytes;
}

static size_t block_words(const job *work, size_t start) {
    size_t most = BLOCK_BYTES / work->loops->word_bytes[PYCOLL_PARTIAL];
    return work->words - start < most ? work->words - start : most;
}

/* Reduce one block of three or more inputs, from word `start` on, into `out`. */
static void reduce_block(const job *work, void *out, pycoll_form out_form, const void *const *in,
                         size_t inputs, pycoll_form in_form, size_t start) {
    _Alignas(VECTOR_BYTES) char running[BLOCK_BYTES];
    const pycoll_loops *loops = work->loops;
    size_t words = block_words(work, start);
    size_t offset = start * loops->word_bytes[in_form];

    loops->first[in_form][PYCOLL_PARTIAL](running, (const char *)in[0] + offset,
                                          (const char *)in[1] + offset, words, work->mean);
    for (size_t i = 2; i < inputs - 1; i++) {
        loops->next[in_form][PYCOLL_PARTIAL](running, running, (const char *)in[i] + offset, words,
                                             work->mean);
    }
    loops->next[in_form][out_form](out, running, (const char *)in[inputs - 1] + offset, words,
                                   work->mean);
}

static void reduce_one(const pycoll_reduction *reduction, const job *work, void *out,
                       pycoll_form out_form, const void *in, pycoll_form in_form) {
    const pycoll_loops *loops = work->loops;
    if (reduction->dtype == PYCOLL_BOOL || reduction->op == PYCOLL_LAND ||
        reduction->op == PYCOLL_LOR) {
        /* x or x is 0 or 1. */
        loops = set_in_use()->table->loops[reduction->dtype][PYCOLL_LOR];
        loops->first[in_form][out_form](out, in, in, work->words, work->mean);
    } else if (in_form != out_form && loops->convert[out_form] != NULL) {
        loops->convert[out_form](out, in, work->words, work->mean);
    } else if (out != in && work->words > 0) {
        memcpy(out, in, work->words * loops->word_bytes[in_form]);
    }
}

void pycoll_reduce(const pycoll_reduction *reduction, void *out, pycoll_form out_form,
                   const void *const *in, size_t inputs, pycoll_form in_form, size_t count) {
    job work = job_of(reduction, count);
    if (inputs == 2) {
        pycoll_combine_loop *combine = work.loops->first[in_form][out_form];
        size_t head = head_words(&work, out, out_form);
        size_t skip = head * work.loops->word_bytes[in_form];
        if (head > 0) {
            combine(out, in[0], in[1], head, work.mean);
        }
        combine((char *)out + head * work.loops->word_bytes[out_form], (const char *)in[0] + skip,
                (const char *)in[1] + skip, work.words - head, work.mean);
    } else if (inputs == 1) {
        reduce_one(reduction, &work, out, out_form, in[0], in_form);
    } else {
        for (size_t start = 0; start < work.words; start += block_words(&work, start)) {
            char *block = (char *)out + start * work.loops->word_bytes[out_form];
            reduce_block(&work, block, out_form, in, inputs, in_form, start);
        }
    }
}

void pycoll_reduce_to_all(const pycoll_reduction *reduction, void *const *arrays, size_t inputs,
                          size_t count) {
    job work = job_of(reduction, count);
    size_t word_bytes = work.loops->word_bytes[PYCOLL_VALUE];
    if (inputs == 2) {
        size_t head = head_words(&work, arrays[0], PYCOLL_VALUE);
        if (head > 0) {
            work.loops->share(arrays[0], arrays[1], head, work.mean);
        }
        work.loops->share((char *)arrays[0] + head * word_bytes,
                          (char *)arrays[1] + head * word_bytes, work.words - head, work.mean);
    } else if (inputs == 1) {
        reduce_one(reduction, &work, arrays[0], PYCOLL_VALUE, arrays[0], PYCOLL_VALUE);
    } else {
        for (size_t start = 0; start < work.words; start += block_words(&work, start)) {
            char *block = (char *)arrays[0] + start * word_bytes;
            reduce_block(&work, block, PYCOLL_VALUE, (const void *const *)arrays, inputs,
                         PYCOLL_VALUE, start);
            for (size_t i = 1; i < inputs; i++) {
                memcpy((char *)arrays[i] + start * word_bytes, block,
                       block_words(&work, start) * word_bytes);
            }
        }
    }
}

void pycoll_relay(void *to, void *via, const void *from, size_t bytes) {
    size_t head = bytes < ALIGN_FROM_BYTES ? 0 : -(uintptr_t)via % VECTOR_BYTES;
    const pycoll_kernel_table *table = set_in_use()->table;
    table->relay(to, via, from, head);
    table->relay((char *)to + head, (char *)via + head, (const char *)from + head, bytes - head);
}
