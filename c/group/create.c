/* Making a group. The ranks compare their settings, learn where all sit, embed themselves, and tell
 * each other how that went. A rank whose own part fails still takes part, so that none waits for
 * it. */
#include "group/bootstrap.h"
#include "group/failure.h"
#include "group/lifetime.h"
#include "group/network.h"
#include "group/progress.h"
#include "group/settings.h"
#include "group/sharing.h"
#include "support/hash.h"

#include <stdio.h>
#include <stdlib.h>

/* The first failure among some ranks. */
typedef struct {
    pycoll_status status;
    int rank;
    char text[PYCOLL_REASON_BYTES];
} outcome;

typedef struct {
    int rank; /* or -1 */
    pycoll_setting_line line[PYCOLL_COMPARED_SETTINGS];
} stance;

/* What some ranks have to say, in as much space as one of them takes. */
typedef struct {
    uint64_t id, host; /* of the first */
    int first_world_rank;
    bool in_world_order, on_tofu, on_one_host, assumes_tcp;
    stance first, first_unlike;
    outcome objection;
} introduction;

typedef struct {
    pycoll_group *group;
    const pycoll_blueprint *blueprint;
    pycoll_settings settings;
    pycoll_team everyone;
    pycoll_location location;
    uint64_t host;
    introduction all;
    pycoll_status own; /* this rank's failure, which it reports in place of any other's */
    pycoll_text own_error;
} making;

static outcome note_own(making *job, pycoll_status status) {
    outcome own = {.status = status, .rank = job->everyone.index};
    job->own = status;
    if (status != PYCOLL_OK) {
        pycoll_append(&job->own_error, "%s", pycoll_last_error());
        (void)snprintf(own.text, sizeof own.text, "%.500s", job->own_error.chars);
    }
    return own;
}

static void keep_first_failure(void *own, const void *theirs) {
    if (((const outcome *)own)->status == PYCOLL_OK)
        *(outcome *)own = *(const outcome *)theirs;
}

static pycoll_status report(const making *job, const outcome *first) {
    const pycoll_roster *roster = &job->group->roster;
    if (first->status == PYCOLL_OK)
        return PYCOLL_OK;
    pycoll_set_error("%s could not make group \"%s\": %s\nLook for the cause on that rank.",
                     pycoll_name_rank(roster, first->rank).chars, roster->name, first->text);
    pycoll_set_culprits(&(pycoll_culprits){1, {first->rank}});
    return PYCOLL_ERR_PEER;
}

/* ---- Comparing settings ---- */

static int first_difference(const stance *one, const stance *other) {
    for (int at = 0; at < PYCOLL_COMPARED_SETTINGS; at++)
        if (one->line[at].fingerprint != other->line[at].fingerprint)
            return at;
    return -1;
}

static void merge_introductions(void *own_bytes, const void *their_bytes) {
    introduction *own = own_bytes;
    const introduction *theirs = their_bytes;
    own->in_world_order &= theirs->in_world_order;
    own->on_tofu &= theirs->on_tofu;
    own->on_one_host &= theirs->on_one_host && theirs->host == own->host;
    own->assumes_tcp |= theirs->assumes_tcp;
    if (own->first_unlike.rank < 0)
        own->first_unlike = first_difference(&own->first, &theirs->first) >= 0
                                ? theirs->first
                                : theirs->first_unlike;
    keep_first_failure(&own->objection, &theirs->objection);
}

static pycoll_status check_arguments(const making *job) {
    int aggregators = job->blueprint->aggregators, size = job->everyone.size;
    if (job->blueprint->objection)
        return pycoll_fail(PYCOLL_ERR_ARGUMENT, "%s", job->blueprint->objection);
    if (aggregators < 0 || aggregators >= size)
        return pycoll_fail(PYCOLL_ERR_ARGUMENT,
                           "%d aggregators leave no worker among %d ranks. Start more ranks.",
                           aggregators, size);
    return PYCOLL_OK;
}

static void introduce(making *job, pycoll_status settings_status) {
    pycoll_wire *wire = job->group->wire;
    int world_rank = job->group->facts.engine->host.world_rank;
    introduction *own = &job->all;
    pycoll_status status = check_arguments(job);
    own->objection = note_own(job, status == PYCOLL_OK ? settings_status : status);
    if (!job->settings.topology || job->settings.guesses_machine)
        wire->ops->locate(wire, &job->location, &job->host);
    own->id = pycoll_random_id();
    own->host = job->host;
    own->first_world_rank = world_rank;
    own->in_world_order = world_rank == wire->rank;
    own->on_tofu = job->location.known;
    own->on_one_host = job->settings.guesses_machine && wire->host_eager_bytes > 0;
    own->assumes_tcp = job->settings.guesses_machine && pycoll_only_has_tcp();
    own->first.rank = wire->rank;
    own->first_unlike.rank = -1;
    pycoll_list_settings(&job->settings, own->first.line);
}

static pycoll_status check_settings(const making *job) {
    const pycoll_roster *roster = &job->group->roster;
    const stance *first = &job->all.first, *unlike = &job->all.first_unlike;
    if (unlike->rank < 0)
        return PYCOLL_OK;
    int at = first_difference(first, unlike);
    pycoll_set_error("ranks disagree on the settings of group \"%s\":\n  %s: %s\n  %s: %s\n"
                     "Give every rank the same arguments, PYCOLL_* variables and files.",
                     roster->name, pycoll_name_rank(roster, 0).chars, first->line[at].text,
                     pycoll_name_rank(roster, unlike->rank).chars, unlike->line[at].text);
    pycoll_set_culprits(&(pycoll_culprits){2, {0, unlike->rank}});
    return PYCOLL_ERR_MISMATCH;
}

static pycoll_status learn_world_ranks(making *job) {
    pycoll_group *group = job->group;
    const pycoll_host *host = &group->facts.engine->host;
    if (!job->blueprint->options.name && job->everyone.size != host->world_size)
        (void)snprintf(group->roster.name, sizeof group->roster.name, "%d from world rank %d",
                       job->everyone.size, job->all.first_world_rank);
    if (job->all.in_world_order)
        return PYCOLL_OK;
    pycoll_status status = pycoll_bootstrap_gather(group, job->everyone, &host->world_rank,
                                                   sizeof(int), (void **)&group->world_ranks);
    group->roster.world_ranks = group->world_ranks;
    return status;
}

static pycoll_status meet(making *job) {
    pycoll_status status = pycoll_bootstrap_agree(job->group, job->everyone, &job->all,
                                                  sizeof job->all, merge_introductions);
    if (status == PYCOLL_OK) {
        job->group->id = job->all.id;
        status = learn_world_ranks(job);
    }
    if (status == PYCOLL_OK)
        status = report(job, &job->all.objection);
    return status == PYCOLL_OK ? check_settings(job) : status;
}

/* ---- Placing the ranks ---- */

static pycoll_status discover(making *job, int workers, pycoll_topology **placed) {
    pycoll_status status = PYCOLL_OK;
    void *all = NULL;
    if (job->all.on_tofu) {
        status = pycoll_bootstrap_gather(job->group, job->everyone, &job->location,
                                         sizeof job->location, &all);
        if (status == PYCOLL_OK)
            status = pycoll_topology_from_locations(all, workers, placed);
        free(all);
    }
    if (status != PYCOLL_OK || *placed)
        return status;
    all = NULL;
    status = pycoll_bootstrap_gather(job->group, job->everyone, &job->host, sizeof job->host, &all);
    if (status == PYCOLL_OK)
        status = pycoll_topology_from_hosts(all, workers, placed);
    free(all);
    return status;
}

static pycoll_status place(making *job) {
    pycoll_group *group = job->group;
    const pycoll_group *parent = job->blueprint->parent;
    const pycoll_topology *topology = job->settings.topology;
    pycoll_topology **placed = &group->facts.topology;
    int workers = group->roster.size - group->roster.aggregators;
    if (!topology)
        return discover(job, workers, placed);
    if (parent)
        return pycoll_topology_select(topology, parent->embedding->ranks, job->blueprint->members,
                                      workers, placed);
    if (!job->settings.describes_world)
        return pycoll_topology_select(topology, group->roster.size, NULL, workers, placed);

    int world_size = group->facts.engine->host.world_size;
    pycoll_status status =
        group->roster.size > world_size
            ? pycoll_fail(
                  PYCOLL_ERR_TOPOLOGY,
                  "it describes the %d ranks of MPI_COMM_WORLD, but this communicator joins "
                  "%d from several jobs. Pass the group a topology of its own.",
                  world_size, group->roster.size)
            : pycoll_topology_select(topology, world_size, group->world_ranks, workers, placed);
    return status == PYCOLL_OK ? status
                               : pycoll_fail(status, "PYCOLL_TOPOLOGY: %s", pycoll_last_error());
}

static pycoll_status check_strictness(const pycoll_group *group) {
    const pycoll_embedding *embedding = group->embedding;
    const pycoll_roster *roster = &group->roster;
    if (embedding->gap.hops > 1)
        return pycoll_fail(PYCOLL_ERR_TOPOLOGY,
                           "group \"%s\" is strict, but its nodes are not connected: %s and %s are "
                           "%d hops apart. Place the ranks on neighbouring nodes, or drop strict.",
                           roster->name, pycoll_name_rank(roster, embedding->gap.ranks[0]).chars,
                           pycoll_name_rank(roster, embedding->gap.ranks[1]).chars,
                           embedding->gap.hops);
    if (roster->aggregators > 0 && !embedding->on_switch)
        return pycoll_fail(PYCOLL_ERR_TOPOLOGY,
                           "aggregators are one hop from all workers only on a switch, not on %s. "
                           "Drop strict, or the aggregators.",
                           pycoll_topology_name(group->facts.topology));
    return PYCOLL_OK;
}

static pycoll_status embed(making *job) {
    pycoll_group *group = job->group;
    pycoll_settings *settings = &job->settings;
    group->roster.aggregators = settings->aggregators;
    pycoll_status status = place(job);
    if (status == PYCOLL_OK)
        status = pycoll_embed(group->facts.topology, &group->embedding);
    if (status == PYCOLL_OK && settings->strict)
        status = check_strictness(group);

    if (job->all.on_one_host)
        pycoll_machine_one_host(&settings->machine, group->wire->host_eager_bytes);
    else if (job->all.assumes_tcp)
        pycoll_machine_ethernet(&settings->machine);
    if (!group->wire->ops->allreduce)
        settings->machine.mpi_sizes = 0;
    group->workers = (pycoll_workers){&group->facts.engine->pool, settings->threads};
    group->facts.algorithm = settings->algorithm;
    group->facts.transport = settings->transport;
    group->facts.profile = settings->machine;
    group->one_hop =
        (pycoll_setup){.embedding = group->embedding, .machine = settings->machine, .strict = true};
    group->facts.setup = group->one_hop;
    group->facts.setup.chunk_bytes = settings->chunk_bytes;
    group->facts.setup.sums = settings->sums;
    group->facts.setup.strict = settings->strict;
    group->facts.setup.aggregators = settings->aggregators;
    return status;
}

static pycoll_status build(making *job) {
    pycoll_group *group = job->group;
    pycoll_status status = meet(job);
    if (status != PYCOLL_OK)
        return status;
    status = embed(job);
    if (pycoll_has_failed(group))
        return status;
    outcome first = note_own(job, status);
    status = pycoll_bootstrap_agree(group, job->everyone, &first, sizeof first, keep_first_failure);
    if (status == PYCOLL_OK)
        status = report(job, &first);
    if (status == PYCOLL_OK)
        status = pycoll_choose_network(group);
    if (status != PYCOLL_OK)
        return status;

    status = pycoll_open_mailboxes(group);
    if (status == PYCOLL_OK)
        status = pycoll_group_equip(group);
    if (status != PYCOLL_OK)
        pycoll_fail_with_last_error(group, status);
    return status;
}

/* ---- The whole ---- */

static const char *first_name(const pycoll_engine *engine, const pycoll_wire *wire,
                              const char *given) {
    return given ? given : wire->size == engine->host.world_size ? "world" : "unnamed";
}

/* The program's communicator may be freed from now on, so a group that failed hears no more. */
static void abandon(pycoll_group *group) {
    pycoll_settle_failure(group);
    group->wire->established = true;
    group->inbox.deaf = true;
}

pycoll_status pycoll_group_make(pycoll_engine *engine, pycoll_wire *wire,
                                const pycoll_blueprint *blueprint, pycoll_group **made) {
    making job = {.blueprint = blueprint, .everyone = {wire->size, wire->rank, NULL}};
    pycoll_status settings_status = pycoll_read_settings(engine, blueprint, &job.settings);
    pycoll_group *group = job.group = pycoll_group_new(
        engine, wire, first_name(engine, wire, blueprint->options.name), job.settings.timeout_s);
    if (!group) {
        pycoll_topology_free(job.settings.parsed);
        return pycoll_out_of_memory("a group");
    }
    introduce(&job, settings_status);

    pycoll_request request;
    pycoll_status status = pycoll_bootstrap_hold(
        group, &(pycoll_arguments){.call.collective = PYCOLL_CREATE}, &request);
    if (status == PYCOLL_OK) {
        status = build(&job);
        pycoll_bootstrap_let_go(group, &request);
    }
    pycoll_topology_free(job.settings.parsed);
    if (status == PYCOLL_OK) {
        group->wire->established = true;
        group->facts.mpi_comm = wire->mpi_comm;
        *made = group;
    } else if (pycoll_has_failed(group) || !pycoll_link_is_alone(&group->outbox)) {
        abandon(group);
    } else {
        pycoll_group_destroy(group);
    }
    return job.own != PYCOLL_OK ? pycoll_fail(job.own, "%s", job.own_error.chars) : status;
}

void pycoll_group_decline(pycoll_engine *engine, pycoll_wire *wire, const char *did) {
    pycoll_group *group = pycoll_group_new(engine, wire, first_name(engine, wire, NULL), 1);
    if (group) {
        pycoll_blame_self(group, did);
        abandon(group);
    }
}
