/* Making a group: a private communicator, one comparison of settings, and the embedding. */
#include "engine/settings.h"
#include "engine/state.h"
#include "support/hash.h"
#include "topology/machine.h"

#include <math.h>
#include <stdio.h>
#include <unistd.h>

/* Making a group takes a few collectives, numbered from here so that the user's first is 1. */
enum { FIRST_SEQUENCE = -8 };

/* What each rank tells the others. */
typedef struct {
    uint64_t topology, machine, host, nonce;
    double timeout_s;
    uint64_t chunk_bytes;
    int32_t world_rank, algorithm, aggregators;
    bool strict, objects, assumes_tcp;
    char topology_name[41];
    pycoll_location location;
} introduction;

static uint64_t hash_host(void) {
    char name[256] = "";
    uint64_t hash = 0;
    gethostname(name, sizeof name - 1);
    for (const char *at = name; *at; at++)
        hash = pycoll_mix(hash, (unsigned char)*at);
    return hash;
}

static uint64_t make_nonce(void) {
    static uint64_t made;
    return pycoll_mix(pycoll_mix(++made, (uint64_t)getpid()), (uint64_t)(1e9 * pycoll_now())) | 1;
}

static void introduce(const pycoll_group *group, const pycoll_settings *settings,
                      introduction *own) {
    const pycoll_topology *topology = settings->topology;
    own->topology = topology ? pycoll_topology_hash(topology) + settings->describes_world : 0;
    own->machine = pycoll_machine_hash(&settings->machine);
    own->assumes_tcp = settings->guesses_machine && pycoll_only_has_tcp();
    own->host = hash_host();
    own->nonce = make_nonce();
    own->timeout_s = settings->timeout_s;
    own->chunk_bytes = settings->chunk_bytes;
    own->world_rank = pycoll_abi.world_rank;
    own->algorithm = (int32_t)settings->algorithm;
    own->aggregators = group->setup.aggregators;
    own->strict = settings->strict;
    (void)snprintf(own->topology_name, sizeof own->topology_name, "%s",
                   topology ? pycoll_topology_name(topology) : "none");
    if (!topology)
        pycoll_locate_self(&own->location);
}

/* Wait for one of MPI's own collectives as for any call, with a timeout and a roll call. */
static pycoll_status await_mpi(pycoll_group *group, int code, const pycoll_handle *handle) {
    pycoll_status status = pycoll_flight_adopt(&group->flight, code, handle, &group->run.pending);
    if (status != PYCOLL_OK) {
        pycoll_fail_with_last_error(group, status);
        return status;
    }
    group->run.stage = PYCOLL_WORKING;
    return pycoll_run_as(group, (pycoll_call){.collective = PYCOLL_CREATE}, (pycoll_call){0}, NULL,
                         NULL);
}

static pycoll_status meet(pycoll_group *group, introduction *all) {
    pycoll_handle handle;
    pycoll_status status =
        await_mpi(group, pycoll_mpi->idup(group->comm, &group->duplicate, &handle), &handle);
    if (status != PYCOLL_OK)
        return status;
    pycoll_stop_listening(group);
    group->comm = pycoll_mpi->read_comm(&group->duplicate);
    group->has_own_comm = true;
    pycoll_mpi->return_errors(group->comm);
    /* This rank's own introduction comes after everyone's. */
    return await_mpi(
        group, pycoll_mpi->iallgather(all + group->size, all, sizeof *all, group->comm, &handle),
        &handle);
}

/* Describe the first setting in which `one` differs from `other`, if any. */
static bool describe_difference(const introduction *one, const introduction *other,
                                pycoll_text *text) {
    if (one->topology != other->topology)
        pycoll_append(text, "topology %s (fingerprint %08x)", one->topology_name,
                      (unsigned)one->topology);
    else if (one->machine != other->machine)
        pycoll_append(text, "a profile with fingerprint %08x", (unsigned)one->machine);
    else if (one->algorithm != other->algorithm)
        pycoll_append(text, "algorithm=%s",
                      pycoll_algorithm_name((pycoll_algorithm)one->algorithm));
    else if (one->timeout_s != other->timeout_s)
        pycoll_append(text, "timeout_s=%g", one->timeout_s);
    else if (one->chunk_bytes != other->chunk_bytes)
        pycoll_append(text, "chunk_bytes=%zu", (size_t)one->chunk_bytes);
    else if (one->strict != other->strict)
        pycoll_append(text, "strict=%s", one->strict ? "True" : "False");
    else if (one->aggregators != other->aggregators)
        pycoll_append(text, "%d aggregators", one->aggregators);
    else
        return false;
    return true;
}

static pycoll_status compare(const pycoll_group *group, const introduction *all) {
    for (int rank = 0; rank < group->size; rank++)
        if (all[rank].objects)
            return pycoll_fail(PYCOLL_ERR_PEER,
                               "%s could not make group \"%s\", because one of its arguments, "
                               "variables or files is wrong. Its own error says which.",
                               pycoll_rank_name(group, rank), group->name);
    pycoll_text first = {0}, second = {0};
    for (int rank = 1; rank < group->size; rank++) {
        if (!describe_difference(&all[0], &all[rank], &first))
            continue;
        describe_difference(&all[rank], &all[0], &second);
        return pycoll_fail(PYCOLL_ERR_MISMATCH,
                           "ranks disagree on the settings of group \"%s\":\n  %s: %s\n  %s: %s\n"
                           "Give every rank the same arguments, PYCOLL_* variables and files.",
                           group->name, pycoll_rank_name(group, 0), first.chars,
                           pycoll_rank_name(group, rank), second.chars);
    }
    return PYCOLL_OK;
}

static pycoll_status discover(const introduction *all, int ranks, pycoll_topology **placed) {
    pycoll_location *locations = malloc((size_t)ranks * sizeof *locations);
    uint64_t *hosts = malloc((size_t)ranks * sizeof *hosts);
    pycoll_status status = PYCOLL_OK;
    if (locations && hosts) {
        for (int rank = 0; rank < ranks; rank++) {
            locations[rank] = all[rank].location;
            hosts[rank] = all[rank].host;
        }
        status = pycoll_topology_from_locations(locations, ranks, placed);
        if (status == PYCOLL_OK && !*placed)
            status = pycoll_topology_from_hosts(hosts, ranks, placed);
    } else {
        status = pycoll_out_of_memory("the ranks' locations");
    }
    free(locations);
    free(hosts);
    return status;
}

static pycoll_status place(pycoll_group *group, const pycoll_blueprint *blueprint,
                           const pycoll_settings *settings, const introduction *all) {
    const pycoll_topology *topology = settings->topology;
    int workers = group->size - group->setup.aggregators;
    if (!topology)
        return discover(all, workers, &group->topology);
    if (blueprint->parent)
        return pycoll_topology_select(topology, blueprint->parent->embedding->ranks,
                                      blueprint->members, workers, &group->topology);
    if (!settings->describes_world)
        return pycoll_topology_select(topology, group->size, NULL, workers, &group->topology);
    pycoll_status status = pycoll_topology_select(topology, pycoll_abi.world_size,
                                                  group->world_ranks, workers, &group->topology);
    return status == PYCOLL_OK ? status
                               : pycoll_fail(status, "PYCOLL_TOPOLOGY: %s", pycoll_last_error());
}

static pycoll_status embed(pycoll_group *group, const pycoll_settings *settings) {
    pycoll_status status = pycoll_embed(group->topology, &group->embedding);
    if (status != PYCOLL_OK)
        return status;
    const pycoll_embedding *embedding = group->embedding;
    if (settings->strict && embedding->gap.hops > 1)
        return pycoll_fail(PYCOLL_ERR_TOPOLOGY,
                           "group \"%s\" is strict, but its nodes are not connected: %s and %s are "
                           "%d hops apart. Place the ranks on neighbouring nodes, or drop strict.",
                           group->name, pycoll_rank_name(group, embedding->gap.ranks[0]),
                           pycoll_rank_name(group, embedding->gap.ranks[1]), embedding->gap.hops);
    if (settings->strict && group->setup.aggregators > 0 && !embedding->on_switch)
        return pycoll_fail(PYCOLL_ERR_TOPOLOGY,
                           "aggregators are one hop from all workers only on a switch, not on %s. "
                           "Drop strict, or the aggregators.",
                           pycoll_topology_name(group->topology));

    group->algorithm = settings->algorithm;
    group->setup.embedding = embedding;
    group->setup.machine = settings->machine;
    group->setup.chunk_bytes = settings->chunk_bytes;
    group->setup.strict = settings->strict;
    group->one_hop = (pycoll_setup){embedding, settings->machine, .strict = true};
    return PYCOLL_OK;
}

static void identify(pycoll_group *group, const char *name, const introduction *all) {
    bool is_world = group->size == pycoll_abi.world_size;
    group->id = all[0].nonce;
    for (int rank = 0; rank < group->size; rank++)
        group->world_ranks[rank] = all[rank].world_rank;
    if (!name && !is_world)
        (void)snprintf(group->name, sizeof group->name, "%d from world rank %d", group->size,
                       all[0].world_rank);
}

static pycoll_status check_locally(const pycoll_group *group, const pycoll_blueprint *blueprint,
                                   pycoll_settings *settings) {
    pycoll_status status = pycoll_read_settings(blueprint, settings);
    if (blueprint->objection)
        return pycoll_fail(PYCOLL_ERR_ARGUMENT, "%s", blueprint->objection);
    if (status == PYCOLL_OK &&
        (blueprint->aggregators < 0 || blueprint->aggregators >= group->size))
        return pycoll_fail(PYCOLL_ERR_ARGUMENT,
                           "%d aggregators leave no worker among %d ranks. Start more ranks.",
                           blueprint->aggregators, group->size);
    return status;
}

/* A rank with a wrong setting still takes part, so that the others do not wait for it. */
static pycoll_status build(pycoll_group *group, const pycoll_blueprint *blueprint,
                           introduction *all) {
    pycoll_settings settings;
    pycoll_text own_error = {0};
    pycoll_status own = check_locally(group, blueprint, &settings);
    if (own == PYCOLL_OK)
        group->setup.aggregators = blueprint->aggregators;
    else
        pycoll_append(&own_error, "%s", pycoll_last_error());
    group->timeout_s = settings.timeout_s;
    introduce(group, &settings, &all[group->size]);
    all[group->size].objects = own != PYCOLL_OK;

    pycoll_status status = meet(group, all);
    if (status == PYCOLL_OK) {
        identify(group, blueprint->options.name, all);
        status = compare(group, all);
    }
    if (own != PYCOLL_OK)
        status = pycoll_fail(own, "%s", own_error.chars);
    if (status == PYCOLL_OK)
        status = place(group, blueprint, &settings, all);
    for (int rank = 0; status == PYCOLL_OK && rank < group->size; rank++)
        if (all[rank].assumes_tcp)
            pycoll_machine_ethernet(&settings.machine);
    if (status == PYCOLL_OK)
        status = embed(group, &settings);
    if (status == PYCOLL_OK)
        status = pycoll_open_mailboxes(group);
    pycoll_topology_free(settings.parsed);
    return status;
}

static pycoll_status create(const void *mpi_comm, const pycoll_blueprint *blueprint,
                            pycoll_group **made) {
    pycoll_status status = pycoll_mpi_ready();
    if (status != PYCOLL_OK)
        return status;
    if (pycoll_engine.leaving)
        return pycoll_fail(PYCOLL_ERR_MPI, "MPI has been finalized. Make all groups before that.");
    pycoll_handle comm = pycoll_mpi->read_comm(mpi_comm);
    int rank, size;
    if (pycoll_mpi->place(comm, &rank, &size) != 0)
        return pycoll_fail(PYCOLL_ERR_ARGUMENT,
                           "the communicator is not valid. Pass a live intra-communicator.");

    pycoll_group *group = calloc(1, sizeof *group + (size_t)size * sizeof(int));
    introduction *all = calloc((size_t)size + 1, sizeof *all);
    if (!group || !all) {
        free(group);
        free(all);
        return pycoll_out_of_memory("a group");
    }
    const char *name = blueprint->options.name;
    if (!name)
        name = size == pycoll_abi.world_size ? "world" : "unnamed";
    (void)snprintf(group->name, sizeof group->name, "%s", name);
    group->comm = comm;
    group->rank = rank;
    group->size = size;
    group->sequence = group->watch.compared = group->watch.called = FIRST_SEQUENCE;
    group->next = pycoll_engine.groups;
    pycoll_engine.groups = group;

    status = build(group, blueprint, all);
    if (group->status != PYCOLL_OK)
        return status; /* NOLINT(clang-analyzer-unix.Malloc): MPI may still write to `all`. */
    free(all);
    if (status != PYCOLL_OK) {
        pycoll_destroy_group(group);
        return status;
    }
    group->sequence = 0;
    *made = group;
    return PYCOLL_OK;
}

pycoll_status pycoll_group_build(const void *mpi_comm, const pycoll_blueprint *blueprint,
                                 pycoll_group **group) {
    *group = NULL;
    pycoll_lock();
    pycoll_status status = create(mpi_comm, blueprint, group);
    pycoll_unlock();
    return status;
}

pycoll_status pycoll_group_create(const void *mpi_comm, const pycoll_options *options,
                                  pycoll_group **group) {
    pycoll_blueprint blueprint = {.options = options ? *options : (pycoll_options){0}};
    return pycoll_group_build(mpi_comm, &blueprint, group);
}

int pycoll_group_rank(const pycoll_group *group) {
    return group->rank;
}

const pycoll_setup *pycoll_group_setup(const pycoll_group *group) {
    return &group->setup;
}

const pycoll_topology *pycoll_group_topology(const pycoll_group *group) {
    return group->topology;
}
