/* The entry points for groups and their shared arrays. */
#include "api/engine.h"
#include "api/process.h"
#include "transport/mpi/open.h"

#include <stdlib.h>

struct pycoll_array {
    pycoll_engine *engine;
    pycoll_shared_array *shared;
    void *data;
};

static pycoll_status enter(const pycoll_group *group) {
    return pycoll_engine_lock(pycoll_facts_of(group)->engine);
}

pycoll_status pycoll_group_build_on(pycoll_engine *engine, pycoll_wire *wire,
                                    const pycoll_blueprint *blueprint, pycoll_group **group) {
    *group = NULL;
    pycoll_status status = engine ? pycoll_engine_lock(engine) : pycoll_enter_process(&engine);
    if (status != PYCOLL_OK)
        return status;
    status = pycoll_group_make(engine, wire, blueprint, group);
    pycoll_engine_unlock(engine);
    return status;
}

pycoll_status pycoll_group_build(const void *mpi_comm, const pycoll_blueprint *blueprint,
                                 pycoll_group **group) {
    pycoll_engine *engine;
    pycoll_wire *wire;
    *group = NULL;
    pycoll_status status = pycoll_enter_process(&engine);
    if (status != PYCOLL_OK)
        return status;
    status = pycoll_mpi_open(mpi_comm, &wire);
    if (status == PYCOLL_OK)
        status = pycoll_group_make(engine, wire, blueprint, group);
    pycoll_engine_unlock(engine);
    return status;
}

pycoll_status pycoll_group_create_with(const void *mpi_comm, const pycoll_options *options,
                                       const pycoll_setting *settings, size_t count,
                                       pycoll_group **group) {
    pycoll_blueprint blueprint = {.options = options ? *options : (pycoll_options){0},
                                  .settings = settings,
                                  .setting_count = count};
    return pycoll_group_build(mpi_comm, &blueprint, group);
}

pycoll_status pycoll_group_create(const void *mpi_comm, const pycoll_options *options,
                                  pycoll_group **group) {
    return pycoll_group_create_with(mpi_comm, options, NULL, 0, group);
}

void pycoll_group_free(pycoll_group *group) {
    if (group)
        pycoll_group_give_up(group);
}

pycoll_status pycoll_group_serve(pycoll_group *group) {
    pycoll_engine *engine = pycoll_facts_of(group)->engine;
    pycoll_status status = enter(group);
    if (status == PYCOLL_OK)
        status = pycoll_group_serve_workers(group);
    pycoll_engine_unlock(engine);
    return status;
}

pycoll_status pycoll_dismiss_aggregators(pycoll_group *group, bool wait) {
    pycoll_engine *engine = pycoll_facts_of(group)->engine;
    pycoll_status status = enter(group);
    if (status == PYCOLL_OK)
        status = pycoll_group_dismiss_aggregators(group, wait);
    pycoll_engine_unlock(engine);
    return status;
}

pycoll_status pycoll_group_mismatch(pycoll_group *group, int rank, int other, const char *cause) {
    pycoll_status status = enter(group);
    if (status == PYCOLL_OK)
        status = pycoll_group_fail_on_mismatch(group, rank, other, cause);
    pycoll_engine_unlock(pycoll_facts_of(group)->engine);
    return status;
}

double pycoll_group_set_timeout(pycoll_group *group, double timeout_s) {
    if (enter(group) == PYCOLL_OK)
        timeout_s = pycoll_group_change_timeout(group, timeout_s);
    pycoll_engine_unlock(pycoll_facts_of(group)->engine);
    return timeout_s;
}

pycoll_totals pycoll_group_totals(const pycoll_group *group) {
    enter(group);
    pycoll_totals totals = pycoll_group_sum_up(group);
    pycoll_engine_unlock(pycoll_facts_of(group)->engine);
    return totals;
}

uintptr_t pycoll_group_mpi_comm(const pycoll_group *group) {
    return pycoll_facts_of(group)->mpi_comm;
}

int pycoll_group_rank(const pycoll_group *group) {
    return pycoll_facts_of(group)->rank;
}

const pycoll_setup *pycoll_group_setup(const pycoll_group *group) {
    return &pycoll_facts_of(group)->setup;
}

const pycoll_topology *pycoll_group_topology(const pycoll_group *group) {
    return pycoll_facts_of(group)->topology;
}

pycoll_status pycoll_array_create(pycoll_group *group, size_t count, pycoll_dtype dtype,
                                  const char *type_name, pycoll_array **array) {
    pycoll_arguments call = {.call = {PYCOLL_EMPTY, dtype, .count = count}, .type_name = type_name};
    pycoll_engine *engine = pycoll_facts_of(group)->engine;
    pycoll_array *made = calloc(1, sizeof *made);
    *array = NULL;
    if (!made)
        return pycoll_out_of_memory("an array");
    made->engine = engine;
    pycoll_status status = enter(group);
    if (status == PYCOLL_OK)
        status = pycoll_group_share(group, &call, &made->shared, &made->data);
    pycoll_engine_unlock(engine);
    if (made->shared)
        *array = made;
    else
        free(made);
    return status;
}

void *pycoll_array_data(const pycoll_array *array) {
    return array->data;
}

void pycoll_array_free(pycoll_array *array) {
    if (pycoll_engine_lock(array->engine) == PYCOLL_OK)
        pycoll_group_unshare(array->shared);
    pycoll_engine_unlock(array->engine);
    free(array);
}
