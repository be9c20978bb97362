#include "sim/machine.h"

#include "kernels/kernels.h"
#include "support/platform.h"

#include <simgrid/actor.h>
#include <stdlib.h>

/* SimGrid gives each rank its own copy of these, in one address space. */
static double seconds_per_byte;
static void *hollow;
static size_t hollow_capacity;
static MPI_Op sum;

static void charge_addition(size_t bytes) {
    if (seconds_per_byte > 0 && bytes > 0) {
        sg_actor_sleep_for(seconds_per_byte * (double)bytes);
    }
}

/* NOLINTNEXTLINE(readability-non-const-parameter): the signature is MPI's. */
static void add_floats(void *in, void *inout, int *count, MPI_Datatype *type) {
    (void)type;
    charge_addition((size_t)*count * sizeof(float));
    for (int i = 0; !hollow && i < *count; i++) {
        ((float *)inout)[i] += ((const float *)in)[i];
    }
}

void pycoll_sim_start(double add_bytes_per_s, size_t hollow_bytes) {
    seconds_per_byte = 1 / add_bytes_per_s;
    MPI_Op_create(add_floats, 1, &sum);
    if (hollow_bytes > 0) {
        /* SimGrid copies nothing to or from this kind of memory, so one buffer serves for all. */
        int rank = 0;
        MPI_Comm_rank(MPI_COMM_WORLD, &rank);
        hollow = rank == 0 ? SMPI_SHARED_MALLOC(hollow_bytes) : NULL;
        hollow_capacity = hollow_bytes;
        MPI_Bcast((void *)&hollow, sizeof hollow, MPI_BYTE, 0, MPI_COMM_WORLD);
    }
}

MPI_Op pycoll_sim_sum(void) {
    return sum;
}

void *pycoll_sim_alloc(size_t bytes) {
    return hollow && bytes <= hollow_capacity ? hollow : malloc(bytes);
}

void pycoll_sim_free(void *buffer) {
    if (buffer != hollow) {
        free(buffer);
    }
}

void *pycoll_scratch_alloc(size_t bytes) {
    return pycoll_sim_alloc(bytes);
}

void pycoll_scratch_free(void *scratch) {
    pycoll_sim_free(scratch);
}

void pycoll_copy(void *to, const void *from, size_t bytes) {
    if (!hollow || ((uintptr_t)to - (uintptr_t)hollow >= hollow_capacity &&
                    (uintptr_t)from - (uintptr_t)hollow >= hollow_capacity))
        memcpy(to, from, bytes);
}

/* The linker's --wrap sends the engine's calls here, and fixes these two names. */
/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
__typeof__(pycoll_reduce) __real_pycoll_reduce;

void __wrap_pycoll_reduce(const pycoll_reduction *reduction, void *out, pycoll_form out_form,
                          const void *const *in, size_t inputs, pycoll_form in_form, size_t count) {
    /* One input is a copy, and local copies are free for the MPI library's algorithms too. */
    charge_addition((inputs - 1) * count * pycoll_partial_bytes(reduction->dtype, reduction->op));
    if (!hollow) {
        __real_pycoll_reduce(reduction, out, out_form, in, inputs, in_form, count);
    }
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
