#include "api/process.h"

#include "api/engine.h"
#include "transport/mpi/adapter.h"
#include "transport/mpi/open.h"

#include <pthread.h>
#include <stdlib.h>

static pycoll_engine *process;

static void make_engine(void) {
    process = pycoll_engine_new();
    if (!process) {
        pycoll_log("out of memory for the first few bytes.");
        abort(); /* pycoll_lock() has no way to fail */
    }
}

static pycoll_engine *process_engine(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_engine);
    return process;
}

pycoll_status pycoll_enter_process(pycoll_engine **engine) {
    *engine = process_engine();
    pycoll_status status = pycoll_engine_lock(*engine);
    if (status != PYCOLL_OK)
        return status;
    status = pycoll_mpi_ready();
    if (status == PYCOLL_OK)
        status = pycoll_engine_configure(*engine,
                                         &(pycoll_host){.world_rank = pycoll_abi.world_rank,
                                                        .world_size = pycoll_abi.world_size,
                                                        .thread_safe = pycoll_abi.thread_multiple});
    if (status != PYCOLL_OK)
        pycoll_engine_unlock(*engine);
    return status;
}

static bool lock(void) {
    return pycoll_engine_lock(process_engine()) == PYCOLL_OK;
}

void pycoll_lock(void) {
    lock();
}

void pycoll_unlock(void) {
    pycoll_engine_unlock(process);
}

void pycoll_own_mpi(void) {
    if (lock())
        pycoll_engine_allow_thread(process);
    pycoll_unlock();
}

void pycoll_set_interrupt_check(bool (*interrupted)(void)) {
    if (lock())
        pycoll_engine_set_interrupt_check(process, interrupted);
    pycoll_unlock();
}

void pycoll_progress(void) {
    if (lock())
        pycoll_engine_advance(process);
    pycoll_unlock();
}

double pycoll_longest_timeout_met(void) {
    double timeout_s = lock() ? pycoll_engine_longest_timeout_met(process) : 0;
    pycoll_unlock();
    return timeout_s;
}

void pycoll_decline_group(const void *world, const char *did) {
    pycoll_engine *engine;
    pycoll_wire *wire;
    if (pycoll_enter_process(&engine) != PYCOLL_OK)
        return;
    if (pycoll_mpi_decline(world, &wire) == PYCOLL_OK)
        pycoll_group_decline(engine, wire, did);
    pycoll_engine_unlock(engine);
}

void pycoll_leave(const char *how) {
    pycoll_engine_leave(process_engine(), how);
}

void pycoll_finalize(void) {
    pycoll_leave("finalized MPI");
}

/* ---- Any engine ---- */

pycoll_engine *pycoll_engine_create(const pycoll_host *host) {
    pycoll_engine *engine = pycoll_engine_new();
    if (engine)
        pycoll_engine_configure(engine, host);
    return engine;
}

void pycoll_engine_leave(pycoll_engine *engine, const char *how) {
    if (pycoll_engine_lock(engine) == PYCOLL_OK)
        pycoll_engine_close(engine, how);
    pycoll_engine_unlock(engine);
}

void pycoll_engine_free(pycoll_engine *engine) {
    pycoll_engine_destroy(engine);
}
