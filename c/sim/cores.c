#include "sim/cores.h"

#include "kernels/kernels.h"
#include "sim/job.h"
#include "sim/memory.h"

#include <math.h>

/* Work this short is over before its share of the memory could matter. */
static const double LEAST_SHARED_BYTES = 4096;

/* An addition reads two operands and writes one. */
static double core_bytes_per_s(void) {
    return 3 * sim_job.costs.add_bytes_per_s;
}

/* Each further core gets the same part of what the others leave as the first does of the whole. On
 * an A64FX that is within 5% of the measured 57, 91, 117, 132, 140 and 144 GB/s. */
static void count_cores(sim_domain *domain, int busy) {
    double whole = domain->memory.bytes_per_s, part = fmin(core_bytes_per_s() / whole, 1), sum = 0;
    for (int core = 0; core < busy; core++)
        sum += part * (whole - sum);
    domain->cores.bytes_per_s = busy > 1 ? sum : whole;
}

static void finish(void *context) {
    void **actor_and_domain = context;
    sim_domain *domain = actor_and_domain[1];
    count_cores(domain, domain->cores.streams);
    sim_resume(actor_and_domain[0]);
}

void sim_work_together(int cores, sim_tally work) {
    if (work.traffic_bytes < LEAST_SHARED_BYTES) {
        sim_spend(work.alone_s);
        return;
    }
    sim_domain *domain = sim_own_rank()->domain;
    sim_flow flow = {.most_per_s = work.traffic_bytes / cores / work.alone_s,
                     .twins = cores - 1,
                     .path = (sim_resource *[]){&domain->cores, &domain->memory},
                     .length = 2,
                     .done = finish,
                     .context = (void *[]){sim_self(), domain}};
    count_cores(domain, domain->cores.streams + cores);
    sim_flow_start(&flow, work.traffic_bytes / cores);
    sim_suspend();
}

static sim_tally *open_tally;

void sim_keep_tally(sim_tally *tally) {
    open_tally = tally;
}

void sim_work(double traffic_bytes, double alone_s) {
    if (open_tally) {
        open_tally->traffic_bytes += traffic_bytes;
        open_tally->alone_s += alone_s;
    } else {
        sim_work_together(1, (sim_tally){traffic_bytes, alone_s});
    }
}

double sim_copy_bytes_per_s(const void *to, const void *from) {
    return sim_is_shared(to) || sim_is_shared(from) ? sim_job.costs.node_bytes_per_s
                                                    : sim_job.costs.copy_bytes_per_s;
}

void sim_copy(void *to, const void *from, size_t bytes, double bytes_per_s) {
    sim_work(2 * (double)bytes, (double)bytes / bytes_per_s);
    sim_move(to, from, bytes);
}

/* A64FX cycles for 32 elements, from benchmarks/kernel_cycles.py. Indices are forms. The loops of
 * all wider types are faster than the memory. */
typedef struct {
    double convert[2];  /* by the result's */
    double first[2][2]; /* by both operands', then the result's */
    double next[2];     /* a partial result and a value, by the result's */
} cycles;

static const cycles float16 = {{4.0, 4.9}, {{11.0, 8.5}, {5.9, 4.2}}, {9.1, 7.1}};
static const cycles bfloat16 = {{7.5, 4.6}, {{11.9, 6.1}, {10.3, 4.2}}, {13.5, 5.1}};

/* The time of the instructions alone. On another machine it is in proportion to an addition's. */
static double compute_s(pycoll_dtype dtype, pycoll_form out, size_t inputs, pycoll_form in,
                        size_t count) {
    const double a64fx_hz = 2e9, a64fx_add_bytes_per_s = 20e9;
    if (dtype != PYCOLL_FLOAT16 && dtype != PYCOLL_BFLOAT16)
        return 0;
    const cycles *of = dtype == PYCOLL_FLOAT16 ? &float16 : &bfloat16;
    const double *next = in == PYCOLL_VALUE ? of->next : of->first[PYCOLL_PARTIAL];
    double each = inputs == 1 ? of->convert[out] : of->first[in][out];
    if (inputs > 2)
        each =
            of->first[in][PYCOLL_PARTIAL] + (double)(inputs - 3) * next[PYCOLL_PARTIAL] + next[out];
    return each * (double)count / 32 / a64fx_hz * a64fx_add_bytes_per_s /
           sim_job.costs.add_bytes_per_s;
}

static void run_kernel(size_t traffic_bytes, double instructions_s) {
    sim_work((double)traffic_bytes,
             fmax((double)traffic_bytes / core_bytes_per_s(), instructions_s));
}

static size_t form_bytes(const pycoll_reduction *reduction, pycoll_form form) {
    return form == PYCOLL_VALUE ? pycoll_dtype_bytes(reduction->dtype)
                                : pycoll_partial_bytes(reduction->dtype, reduction->op);
}

/* The linker's --wrap sends all calls of the kernels here, and fixes these names. */
/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
__typeof__(pycoll_reduce) __real_pycoll_reduce;
__typeof__(pycoll_reduce_to_all) __real_pycoll_reduce_to_all;
__typeof__(pycoll_relay) __real_pycoll_relay;

void __wrap_pycoll_reduce(const pycoll_reduction *reduction, void *out, pycoll_form out_form,
                          const void *const *in, size_t inputs, pycoll_form in_form, size_t count) {
    size_t in_bytes = count * form_bytes(reduction, in_form);
    size_t out_bytes = count * form_bytes(reduction, out_form);
    if (inputs > 1 || in_bytes != out_bytes)
        run_kernel(inputs * in_bytes + out_bytes,
                   compute_s(reduction->dtype, out_form, inputs, in_form, count));
    else if (out != in[0])
        sim_work(2 * (double)in_bytes, (double)in_bytes / sim_copy_bytes_per_s(out, in[0]));
    if (sim_live_bytes(out, sim_live_bytes(in[0], out_bytes)) == out_bytes)
        __real_pycoll_reduce(reduction, out, out_form, in, inputs, in_form, count);
}

void __wrap_pycoll_reduce_to_all(const pycoll_reduction *reduction, void *const *arrays,
                                 size_t inputs, size_t count) {
    run_kernel(2 * inputs * count * form_bytes(reduction, PYCOLL_VALUE),
               compute_s(reduction->dtype, PYCOLL_VALUE, inputs, PYCOLL_VALUE, count));
    if (sim_holds_data())
        __real_pycoll_reduce_to_all(reduction, arrays, inputs, count);
}

void __wrap_pycoll_relay(void *to, void *via, const void *from, size_t bytes) {
    sim_work(4 * (double)bytes, 2 * (double)bytes / sim_copy_bytes_per_s(to, via));
    if (sim_holds_data())
        __real_pycoll_relay(to, via, from, bytes);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
