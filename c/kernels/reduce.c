/* Choose an instruction set, and run its loops over any number of inputs. */
#include "kernels/claim.h"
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
        /* NOLINTNEXTLINE(*.UninitializedRead): a kernel has written it. */
        memcpy(out, in, work->words * loops->word_bytes[in_form]);
    }
}

static void reduce_accurately(const pycoll_reduction *reduction, void *out, pycoll_form out_form,
                              const void *const *in, size_t inputs, pycoll_form in_form,
                              size_t count) {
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

/* A narrow partial result is a value of the plain bfloat16 sum, and both sums run in float32. */
static const pycoll_reduction of_narrow_partials = {.dtype = PYCOLL_BFLOAT16, .op = PYCOLL_SUM};

/* One sum's loops read the operands, and the other's round the total. */
static void reduce_narrowly(const pycoll_reduction *reduction, void *out, pycoll_form out_form,
                            const void *const *in, size_t inputs, pycoll_form in_form,
                            size_t count) {
    const pycoll_reduction *reads = in_form == PYCOLL_VALUE ? reduction : &of_narrow_partials;
    const pycoll_reduction *writes = out_form == PYCOLL_VALUE ? reduction : &of_narrow_partials;
    if (reads == writes) {
        reduce_accurately(reads, out, PYCOLL_VALUE, in, inputs, PYCOLL_VALUE, count);
        return;
    }
    /* A float32 sum is just the bfloat16 one with the names of the forms swapped. */
    if (reduction->dtype == PYCOLL_FLOAT32 && reduction->op == PYCOLL_SUM) {
        reduce_accurately(&of_narrow_partials, out, in_form, in, inputs, out_form, count);
        return;
    }

    _Alignas(VECTOR_BYTES) char total[BLOCK_BYTES];
    job reader = job_of(reads, count), writer = job_of(writes, count);
    for (size_t start = 0; start < count; start += block_words(&reader, start)) {
        job block = {reader.loops, reader.mean, block_words(&reader, start)};
        size_t offset = start * reader.loops->word_bytes[PYCOLL_VALUE];
        reduce_one(reads, &block, total, PYCOLL_PARTIAL, (const char *)in[0] + offset,
                   PYCOLL_VALUE);
        for (size_t i = 1; i < inputs; i++) {
            reader.loops->next[PYCOLL_VALUE][PYCOLL_PARTIAL](
                total, total, (const char *)in[i] + offset, block.words, reader.mean);
        }
        block = (job){writer.loops, writer.mean, block.words};
        reduce_one(writes, &block, (char *)out + start * writer.loops->word_bytes[PYCOLL_VALUE],
                   PYCOLL_VALUE, total, PYCOLL_PARTIAL);
    }
}

static const pycoll_reproducible_loops *reproducible_loops(const pycoll_reduction *reduction) {
    return set_in_use()->table->reproducible[reduction->dtype];
}

static size_t reproducible_words(const pycoll_reduction *reduction, size_t count) {
    return count * pycoll_dtype_bytes(reduction->dtype) /
           reproducible_loops(reduction)->word_bytes[PYCOLL_VALUE];
}

static void add_reproducible_sums(const pycoll_reproducible_loops *loops, pycoll_form form,
                                  void *out, const void *left, const void *right, size_t words) {
    pycoll_dtype dtype = form == PYCOLL_SHORT ? PYCOLL_UINT32 : PYCOLL_FLOAT64;
    set_in_use()->table->loops[dtype][PYCOLL_SUM]->first[PYCOLL_VALUE][PYCOLL_VALUE](
        out, left, right, words * loops->word_bytes[form] / pycoll_dtype_bytes(dtype),
        (pycoll_mean){1, 1});
}

/* Reduce `words` of a reproducible sum, from word `start` on, through arrays in the cache. */
static void reduce_reproducible_block(const pycoll_reduction *reduction, void *out,
                                      pycoll_form out_form, const void *const *in, size_t inputs,
                                      pycoll_form in_form, size_t start, size_t words) {
    _Alignas(VECTOR_BYTES) char own_sums[BLOCK_BYTES], own_scales[BLOCK_BYTES / sizeof(double)];
    const pycoll_reproducible_loops *loops = reproducible_loops(reduction);
    size_t offset = start * loops->word_bytes[in_form];
    void *target = (char *)out + start * loops->word_bytes[out_form];
    bool is_unfinished = out_form == PYCOLL_PARTIAL || out_form == PYCOLL_SHORT;
    void *running = is_unfinished ? target : own_sums;
    const void *scales = own_scales, *sums = running;

    if (is_unfinished) {
        scales = (const char *)reduction->scales + start * loops->word_bytes[PYCOLL_SCALE];
    } else if (in_form == PYCOLL_VALUE) {
        void *raised = out_form == PYCOLL_SCALE ? target : own_scales;
        memset(raised, 0, words * loops->word_bytes[PYCOLL_SCALE]);
        for (size_t i = 0; i < inputs; i++) {
            loops->raise_scales(raised, (const char *)in[i] + offset, words);
        }
    }
    if (out_form == PYCOLL_SCALE) {
        return;
    }

    if (in_form == PYCOLL_VALUE) {
        pycoll_term_loops terms = out_form == PYCOLL_SHORT ? loops->short_terms : loops->terms;
        terms.first(running, (const char *)in[0] + offset, scales, words);
        for (size_t i = 1; i < inputs; i++) {
            terms.next(running, running, (const char *)in[i] + offset, scales, words);
        }
    } else {
        sums = (const char *)in[0] + offset;
        for (size_t i = 1; i < inputs; i++, sums = running) {
            add_reproducible_sums(loops, in_form, running, sums, (const char *)in[i] + offset,
                                  words);
        }
    }
    if (out_form == PYCOLL_VALUE) {
        loops->total(target, sums, words, reduction->op == PYCOLL_AVG ? reduction->ranks : 1);
    }
}

static void reduce_reproducibly(const pycoll_reduction *reduction, void *out, pycoll_form out_form,
                                const void *const *in, size_t inputs, pycoll_form in_form,
                                size_t count) {
    const pycoll_reproducible_loops *loops = reproducible_loops(reduction);
    size_t words = reproducible_words(reduction, count);

    if (in_form == out_form && in_form != PYCOLL_VALUE) {
        /* Partial results are just doubles to add, and scales integers to take the largest of. */
        pycoll_reduction plain = {.dtype = PYCOLL_FLOAT64, .op = PYCOLL_SUM};
        if (in_form == PYCOLL_SCALE) {
            plain.dtype = loops->word_bytes[PYCOLL_SCALE] == 1 ? PYCOLL_UINT8 : PYCOLL_UINT16;
            plain.op = PYCOLL_MAX;
        }
        reduce_accurately(&plain, out, PYCOLL_VALUE, in, inputs, PYCOLL_VALUE,
                          words * loops->word_bytes[in_form] / pycoll_dtype_bytes(plain.dtype));
    } else if (in_form == out_form && inputs == 2 && reduction->op == PYCOLL_SUM) {
        loops->two_terms(out, out, in[0], in[1], words);
    } else {
        size_t most = BLOCK_BYTES / loops->word_bytes[PYCOLL_PARTIAL];
        for (size_t start = 0; start < words; start += most) {
            reduce_reproducible_block(reduction, out, out_form, in, inputs, in_form, start,
                                      words - start < most ? words - start : most);
        }
    }
}

void pycoll_reduce(const pycoll_reduction *reduction, void *out, pycoll_form out_form,
                   const void *const *in, size_t inputs, pycoll_form in_form, size_t count) {
    if (reduction->sums == PYCOLL_ACCURATE) {
        reduce_accurately(reduction, out, out_form, in, inputs, in_form, count);
    } else if (reduction->sums == PYCOLL_NARROW) {
        reduce_narrowly(reduction, out, out_form, in, inputs, in_form, count);
    } else {
        reduce_reproducibly(reduction, out, out_form, in, inputs, in_form, count);
    }
}

static void mix_accurately(const pycoll_reduction *reduction, void *out, const void *const *in,
                           size_t inputs, size_t value, size_t count) {
    _Alignas(VECTOR_BYTES) char running[BLOCK_BYTES];
    job work = job_of(reduction, count);
    const unsigned char *word_bytes = work.loops->word_bytes;
    /* The first two operands commute, so a partial result can always come first. */
    size_t first = value == 0;
    for (size_t start = 0; start < work.words; start += block_words(&work, start)) {
        const char *left = (const char *)in[first] + start * word_bytes[PYCOLL_PARTIAL];
        for (size_t turn = 1; turn < inputs; turn++) {
            size_t i = turn == first ? 0 : turn;
            pycoll_form form = i == value ? PYCOLL_VALUE : PYCOLL_PARTIAL;
            char *result =
                turn + 1 < inputs ? running : (char *)out + start * word_bytes[PYCOLL_PARTIAL];
            work.loops->next[form][PYCOLL_PARTIAL](result, left,
                                                   (const char *)in[i] + start * word_bytes[form],
                                                   block_words(&work, start), work.mean);
            left = result;
        }
    }
}

/* The values come first, as float32, so that they are not rounded on their own. */
static void mix_narrowly(const pycoll_reduction *reduction, void *out, const void *const *in,
                         size_t inputs, size_t value, size_t count) {
    _Alignas(VECTOR_BYTES) char running[BLOCK_BYTES];
    job reader = job_of(reduction, count), adder = job_of(&of_narrow_partials, count);
    pycoll_convert_loop *widen = reader.loops->convert[PYCOLL_PARTIAL];
    for (size_t start = 0; start < count; start += block_words(&reader, start)) {
        size_t words = block_words(&reader, start), offset = start * sizeof(uint16_t);
        const char *left = (const char *)in[value] + start * reader.loops->word_bytes[PYCOLL_VALUE];
        if (widen) {
            widen(running, left, words, reader.mean);
            left = running;
        }
        for (size_t turn = 1; turn < inputs; turn++, left = running) {
            bool is_last = turn + 1 == inputs;
            adder.loops->next[PYCOLL_VALUE][is_last ? PYCOLL_VALUE : PYCOLL_PARTIAL](
                is_last ? (char *)out + offset : running, left,
                (const char *)in[turn - (turn <= value)] + offset, words, adder.mean);
        }
    }
}

static void mix_reproducibly(const pycoll_reduction *reduction, void *out, pycoll_form out_form,
                             const void *const *in, size_t inputs, pycoll_form in_form,
                             size_t value, size_t count) {
    _Alignas(VECTOR_BYTES) char running[BLOCK_BYTES];
    const pycoll_reproducible_loops *loops = reproducible_loops(reduction);
    pycoll_term_loops terms = in_form == PYCOLL_SHORT ? loops->short_terms : loops->terms;
    const unsigned char *word_bytes = loops->word_bytes;
    size_t words = reproducible_words(reduction, count);
    size_t most = BLOCK_BYTES / word_bytes[in_form];
    for (size_t start = 0; start < words; start += most) {
        size_t block = words - start < most ? words - start : most;
        size_t offset = start * word_bytes[in_form];
        const char *sums = (const char *)in[value == 0] + offset;
        const char *scales = (const char *)reduction->scales + start * word_bytes[PYCOLL_SCALE];
        char *target = (char *)out + start * word_bytes[out_form];
        for (size_t turn = 2; turn < inputs; turn++, sums = running) {
            add_reproducible_sums(loops, in_form, running, sums,
                                  (const char *)in[turn - (turn <= value)] + offset, block);
        }
        terms.next(out_form == in_form ? target : running, sums,
                   (const char *)in[value] + start * word_bytes[PYCOLL_VALUE], scales, block);
        if (out_form != in_form) {
            loops->lengthen(target, running, scales, block);
        }
    }
}

void pycoll_reduce_short(const pycoll_reduction *reduction, void *out, pycoll_form out_form,
                         const void *const *in, size_t inputs, size_t value, size_t count) {
    if (inputs == 1) {
        pycoll_reduce(reduction, out, out_form, in, 1, PYCOLL_VALUE, count);
    } else {
        mix_reproducibly(reduction, out, out_form, in, inputs, PYCOLL_SHORT, value, count);
    }
}

void pycoll_reduce_mixed(const pycoll_reduction *reduction, void *out, const void *const *in,
                         size_t inputs, size_t value, size_t count) {
    if (inputs == 1) {
        pycoll_reduce(reduction, out, PYCOLL_PARTIAL, in, 1, PYCOLL_VALUE, count);
    } else if (reduction->sums == PYCOLL_ACCURATE) {
        mix_accurately(reduction, out, in, inputs, value, count);
    } else if (reduction->sums == PYCOLL_NARROW) {
        mix_narrowly(reduction, out, in, inputs, value, count);
    } else {
        mix_reproducibly(reduction, out, PYCOLL_PARTIAL, in, inputs, PYCOLL_PARTIAL, value, count);
    }
}

/* Each block is copied while it is in the cache. */
static void reduce_reproducibly_to_all(const pycoll_reduction *reduction, void *const *arrays,
                                       size_t inputs, size_t count) {
    const pycoll_reproducible_loops *loops = reproducible_loops(reduction);
    size_t words = reproducible_words(reduction, count);
    size_t most = BLOCK_BYTES / loops->word_bytes[PYCOLL_PARTIAL];
    if (inputs == 2 && reduction->op == PYCOLL_SUM) {
        loops->two_terms(arrays[0], arrays[1], arrays[0], arrays[1], words);
        return;
    }
    for (size_t start = 0; start < words; start += most) {
        size_t block = words - start < most ? words - start : most;
        size_t offset = start * loops->word_bytes[PYCOLL_VALUE];
        reduce_reproducible_block(reduction, arrays[0], PYCOLL_VALUE, (const void *const *)arrays,
                                  inputs, PYCOLL_VALUE, start, block);
        for (size_t i = 1; i < inputs; i++) {
            memcpy((char *)arrays[i] + offset, (char *)arrays[0] + offset,
                   block * loops->word_bytes[PYCOLL_VALUE]);
        }
    }
}

void pycoll_reduce_to_all(const pycoll_reduction *reduction, void *const *arrays, size_t inputs,
                          size_t count) {
    if (reduction->sums == PYCOLL_REPRODUCIBLE) {
        reduce_reproducibly_to_all(reduction, arrays, inputs, count);
        return;
    }
    job work = job_of(reduction, count);
    size_t word_bytes = work.loops->word_bytes[PYCOLL_VALUE];
    if (inputs == 2) {
        size_t head = head_words(&work, arrays[0], PYCOLL_VALUE);
        if (head > 0) {
            work.loops->share(arrays[0], arrays[1], head, work.mean);
        }
        for (size_t at = head, most = PYCOLL_CLAIMED_BYTES / word_bytes; at < work.words;
             at += most) {
            char *left = (char *)arrays[0] + at * word_bytes,
                 *right = (char *)arrays[1] + at * word_bytes;
            pycoll_claim_ahead(right, left, (work.words - at) * word_bytes);
            work.loops->share(left, right, work.words - at < most ? work.words - at : most,
                              work.mean);
        }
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
    for (size_t at = head; at < bytes; at += PYCOLL_CLAIMED_BYTES) {
        pycoll_claim_ahead((char *)via + at, (const char *)from + at, bytes - at);
        table->relay((char *)to + at, (char *)via + at, (const char *)from + at,
                     bytes - at < PYCOLL_CLAIMED_BYTES ? bytes - at : PYCOLL_CLAIMED_BYTES);
    }
}
