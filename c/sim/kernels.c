/* The kernels of kernels.h, charged to whoever calls them. A kernel takes as long as its memory
 * traffic or its instructions, whichever is slower. The sums of cycles follow kernels/reduce.c. */
#include "kernels/kernels.h"

#include "sim/cores.h"
#include "sim/job.h"
#include "sim/memory.h"

#include <math.h>

/* ---- A64FX cycles for 32 elements, from benchmarks/kernel_cycles.py ---- */

/* Indices are forms. The accurate loops of wider types are faster than the memory. */
static const struct accurate_loops {
    double convert[2];  /* by the result's */
    double first[2][2]; /* by both operands', then the result's */
    double next[2];     /* a partial result and a value, by the result's */
} accurate[PYCOLL_DTYPES] = {
    [PYCOLL_FLOAT16] = {{4.0, 4.9}, {{11.0, 8.5}, {5.9, 4.2}}, {9.1, 7.1}},
    [PYCOLL_BFLOAT16] = {{7.5, 4.6}, {{11.9, 6.1}, {10.3, 4.2}}, {13.5, 5.1}},
};

static const struct reproducible_loops {
    double raise_scales, first_term, next_term, total;
} reproducible[PYCOLL_DTYPES] = {
    [PYCOLL_FLOAT16] = {6.3, 43.5, 55.0, 23.9},    [PYCOLL_BFLOAT16] = {5.0, 46.1, 51.2, 33.8},
    [PYCOLL_FLOAT32] = {3.4, 46.1, 52.1, 30.1},    [PYCOLL_FLOAT64] = {18.2, 125.6, 128.4, 43.7},
    [PYCOLL_COMPLEX64] = {6.8, 92.2, 104.2, 60.2}, [PYCOLL_COMPLEX128] = {36.4, 251.2, 256.8, 87.4},
};

static const struct short_loops {
    double first, next, lengthen;
} short_sums[PYCOLL_DTYPES] = {
    [PYCOLL_FLOAT16] = {32.4, 33.0, 30.7},
    [PYCOLL_BFLOAT16] = {31.7, 34.1, 30.7},
    [PYCOLL_FLOAT32] = {30.6, 32.8, 30.7},
    [PYCOLL_COMPLEX64] = {61.2, 65.6, 61.4},
};

static double accurate_cycles(pycoll_dtype dtype, pycoll_form out, double inputs, pycoll_form in) {
    const struct accurate_loops *of = &accurate[dtype];
    const double *next = in == PYCOLL_VALUE ? of->next : of->first[PYCOLL_PARTIAL];
    if (inputs > 2)
        return of->first[in][PYCOLL_PARTIAL] + (inputs - 3) * next[PYCOLL_PARTIAL] + next[out];
    return inputs == 1 ? of->convert[out] : of->first[in][out];
}

static double narrow_cycles(pycoll_dtype dtype, pycoll_form out, double inputs, pycoll_form in) {
    pycoll_dtype read = in == PYCOLL_VALUE ? dtype : PYCOLL_BFLOAT16;
    pycoll_dtype written = out == PYCOLL_VALUE ? dtype : PYCOLL_BFLOAT16;
    if (in == out)
        return accurate_cycles(read, PYCOLL_VALUE, inputs, PYCOLL_VALUE);
    if (dtype == PYCOLL_FLOAT32) /* as a bfloat16 sum with the names of the forms swapped */
        return accurate_cycles(PYCOLL_BFLOAT16, in, inputs, out);
    return accurate[read].convert[PYCOLL_PARTIAL] +
           (inputs - 1) * accurate[read].next[PYCOLL_PARTIAL] +
           accurate[written].convert[PYCOLL_VALUE];
}

/* Partial results are doubles, whose addition is faster than the memory. */
static double reproducible_cycles(pycoll_dtype dtype, pycoll_form out, double inputs,
                                  pycoll_form in) {
    const struct reproducible_loops *of = &reproducible[dtype];
    double total = out == PYCOLL_VALUE ? of->total : 0;
    if (in != PYCOLL_VALUE)
        return total;
    if (out == PYCOLL_SHORT)
        return short_sums[dtype].first + (inputs - 1) * short_sums[dtype].next;
    if (out == PYCOLL_VALUE && inputs == 2)
        return accurate_cycles(dtype, out, inputs, in);
    double scales = out == PYCOLL_PARTIAL ? 0 : inputs * of->raise_scales;
    double terms = out == PYCOLL_SCALE ? 0 : of->first_term + (inputs - 1) * of->next_term;
    return scales + terms + total;
}

static double cycles(const pycoll_reduction *reduction, pycoll_form out, size_t inputs,
                     pycoll_form in) {
    return (reduction->sums == PYCOLL_ACCURATE ? accurate_cycles
            : reduction->sums == PYCOLL_NARROW
                ? narrow_cycles
                : reproducible_cycles)(reduction->dtype, out, (double)inputs, in);
}

/* Of one value and at least one partial result. */
static double mixed_cycles(const pycoll_reduction *reduction, size_t inputs) {
    const struct accurate_loops *own = &accurate[reduction->dtype];
    const double *add_narrow = accurate[PYCOLL_BFLOAT16].next;
    double further = (double)inputs - 2;
    if (reduction->sums == PYCOLL_ACCURATE)
        return own->next[PYCOLL_PARTIAL] + further * own->first[PYCOLL_PARTIAL][PYCOLL_PARTIAL];
    if (reduction->sums == PYCOLL_NARROW)
        return own->convert[PYCOLL_PARTIAL] + further * add_narrow[PYCOLL_PARTIAL] +
               add_narrow[PYCOLL_VALUE];
    return reproducible[reduction->dtype].next_term;
}

/* ---- Charging ---- */

/* On another machine, instructions take time in proportion to an addition's. */
static void run_kernel(size_t count, size_t element_traffic_bytes, double cycles_for_32) {
    const double a64fx_hz = 2e9, a64fx_add_bytes_per_s = 20e9;
    double hz = a64fx_hz * sim_job.costs.add_bytes_per_s / a64fx_add_bytes_per_s;
    double bytes = (double)(count * element_traffic_bytes);
    sim_work(bytes, fmax(bytes / sim_core_bytes_per_s(), cycles_for_32 * (double)count / 32 / hz));
}

static bool is_live(const void *out, const void *in, size_t bytes) {
    return sim_live_bytes(out, sim_live_bytes(in, bytes)) == bytes;
}

/* The linker's --wrap sends all calls of the kernels here, and fixes these names. */
/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
__typeof__(pycoll_reduce) __real_pycoll_reduce;
__typeof__(pycoll_reduce_mixed) __real_pycoll_reduce_mixed;
__typeof__(pycoll_reduce_short) __real_pycoll_reduce_short;
__typeof__(pycoll_reduce_to_all) __real_pycoll_reduce_to_all;
__typeof__(pycoll_relay) __real_pycoll_relay;

void __wrap_pycoll_reduce(const pycoll_reduction *reduction, void *out, pycoll_form out_form,
                          const void *const *in, size_t inputs, pycoll_form in_form, size_t count) {
    size_t in_bytes = pycoll_form_bytes(reduction, in_form);
    size_t out_bytes = pycoll_form_bytes(reduction, out_form);
    bool reads_scales =
        in_form == PYCOLL_VALUE && (out_form == PYCOLL_PARTIAL || out_form == PYCOLL_SHORT);
    size_t scale_bytes = reads_scales ? pycoll_form_bytes(reduction, PYCOLL_SCALE) : 0;
    bool converts =
        in_bytes != out_bytes || (in_form != out_form && reduction->sums != PYCOLL_ACCURATE);
    double bytes = (double)(count * in_bytes);
    if (inputs > 1 || converts)
        run_kernel(count, inputs * in_bytes + scale_bytes + out_bytes,
                   cycles(reduction, out_form, inputs, in_form));
    else if (out != in[0])
        sim_work(2 * bytes, bytes / sim_copy_bytes_per_s(out, in[0]));
    if (is_live(out, in[0], count * out_bytes))
        __real_pycoll_reduce(reduction, out, out_form, in, inputs, in_form, count);
}

void __wrap_pycoll_reduce_mixed(const pycoll_reduction *reduction, void *out, const void *const *in,
                                size_t inputs, size_t value, size_t count) {
    if (inputs == 1) {
        __wrap_pycoll_reduce(reduction, out, PYCOLL_PARTIAL, in, 1, PYCOLL_VALUE, count);
        return;
    }
    size_t partial_bytes = pycoll_form_bytes(reduction, PYCOLL_PARTIAL);
    run_kernel(count,
               inputs * partial_bytes + pycoll_form_bytes(reduction, PYCOLL_VALUE) +
                   pycoll_form_bytes(reduction, PYCOLL_SCALE),
               mixed_cycles(reduction, inputs));
    if (is_live(out, in[0], count * partial_bytes))
        __real_pycoll_reduce_mixed(reduction, out, in, inputs, value, count);
}

void __wrap_pycoll_reduce_short(const pycoll_reduction *reduction, void *out, pycoll_form out_form,
                                const void *const *in, size_t inputs, size_t value, size_t count) {
    if (inputs == 1) {
        __wrap_pycoll_reduce(reduction, out, out_form, in, 1, PYCOLL_VALUE, count);
        return;
    }
    const struct short_loops *of = &short_sums[reduction->dtype];
    size_t out_bytes = pycoll_form_bytes(reduction, out_form);
    run_kernel(count,
               (inputs - 1) * pycoll_form_bytes(reduction, PYCOLL_SHORT) +
                   pycoll_form_bytes(reduction, PYCOLL_VALUE) +
                   pycoll_form_bytes(reduction, PYCOLL_SCALE) + out_bytes,
               of->next + (out_form == PYCOLL_SHORT ? 0 : of->lengthen));
    if (is_live(out, in[0], count * out_bytes))
        __real_pycoll_reduce_short(reduction, out, out_form, in, inputs, value, count);
}

void __wrap_pycoll_reduce_to_all(const pycoll_reduction *reduction, void *const *arrays,
                                 size_t inputs, size_t count) {
    run_kernel(count, 2 * inputs * pycoll_form_bytes(reduction, PYCOLL_VALUE),
               cycles(reduction, PYCOLL_VALUE, inputs, PYCOLL_VALUE));
    if (sim_holds_data())
        __real_pycoll_reduce_to_all(reduction, arrays, inputs, count);
}

void __wrap_pycoll_relay(void *to, void *via, const void *from, size_t bytes) {
    sim_work(4 * (double)bytes, 2 * (double)bytes / sim_copy_bytes_per_s(to, via));
    if (sim_holds_data())
        __real_pycoll_relay(to, via, from, bytes);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
