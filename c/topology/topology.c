/* Making, comparing and querying topologies. */
#include "topology/topology.h"

#include "support/report.h"
#include "topology/layout.h"
#include "topology/places.h"

#include <stdlib.h>
#include <string.h>

void pycoll_topology_free(pycoll_topology *topology) {
    free(topology);
}

static pycoll_status check_fit(const pycoll_topology *topology, int size) {
    int ranks = topology->ranks;
    if (ranks == 0 || size == ranks || (topology->stretches && size % ranks == 0))
        return PYCOLL_OK;
    if (topology->stretches)
        return pycoll_fail(PYCOLL_ERR_TOPOLOGY,
                           "topology \"%s\" has %d nodes, which does not fit a job of %d ranks. "
                           "Run %d ranks or a multiple of that, or give the job's own topology.",
                           topology->name, ranks, size, ranks);
    return pycoll_fail(PYCOLL_ERR_TOPOLOGY,
                       "topology \"%s\" lists %d ranks, which does not fit a job of %d ranks. "
                       "Run %d ranks, or give the job's own topology.",
                       topology->name, ranks, size, ranks);
}

/* Number a switch's nodes by their lowest ranks, so that equal layouts have equal places. */
static bool renumber_hosts(pycoll_topology *placed) {
    pycoll_places hosts = {0};
    bool ok = true;
    for (int rank = 0; ok && rank < placed->ranks; rank++) {
        placed->place[rank] = pycoll_places_add(&hosts, placed->place[rank]);
        ok = placed->place[rank] >= 0;
    }
    pycoll_places_free(&hosts);
    return ok;
}

static pycoll_status finish_placing(pycoll_topology *made, pycoll_topology **placed) {
    if (pycoll_topology_is_switch(made) && !renumber_hosts(made)) {
        pycoll_topology_free(made);
        return pycoll_out_of_memory("a topology");
    }
    *placed = made;
    return PYCOLL_OK;
}

pycoll_status pycoll_topology_select(const pycoll_topology *topology, int size, const int *members,
                                     int count, pycoll_topology **placed) {
    pycoll_topology *made = NULL;
    pycoll_status status = pycoll_check_ranks(size);
    if (status == PYCOLL_OK)
        status = pycoll_check_ranks(count);
    if (status == PYCOLL_OK)
        status = check_fit(topology, size);
    if (status == PYCOLL_OK)
        status = pycoll_topology_new(&topology->network, pycoll_topology_logical_network(topology),
                                     count, topology->name, &made);
    if (status != PYCOLL_OK)
        return status;

    int per_node = topology->ranks ? size / topology->ranks : 1;
    for (int rank = 0; rank < count; rank++) {
        int member = members ? members[rank] : rank;
        if (member < 0 || member >= size) {
            pycoll_topology_free(made);
            return pycoll_fail(PYCOLL_ERR_TOPOLOGY,
                               "rank %d is not in the job. Choose among ranks 0 to %d.", member,
                               size - 1);
        }
        made->place[rank] = pycoll_place_of(topology, member / per_node);
        if (made->logical_place)
            made->logical_place[rank] = topology->logical_place[member / per_node];
    }
    return finish_placing(made, placed);
}

typedef struct {
    uint64_t host;
    int rank;
} hosted_rank;

static int by_host(const void *left, const void *right) {
    uint64_t a = ((const hosted_rank *)left)->host;
    uint64_t b = ((const hosted_rank *)right)->host;
    return (a > b) - (a < b);
}

pycoll_status pycoll_topology_from_hosts(const uint64_t *hosts, int count,
                                         pycoll_topology **placed) {
    pycoll_topology *made = NULL;
    pycoll_status status = pycoll_check_ranks(count);
    if (status == PYCOLL_OK)
        status = pycoll_topology_new(&pycoll_switch, NULL, count, "switch", &made);
    if (status != PYCOLL_OK)
        return status;
    hosted_rank *sorted = malloc((size_t)count * sizeof *sorted);
    if (!sorted) {
        pycoll_topology_free(made);
        return pycoll_out_of_memory("a topology");
    }
    for (int rank = 0; rank < count; rank++)
        sorted[rank] = (hosted_rank){hosts[rank], rank};
    qsort(sorted, (size_t)count, sizeof *sorted, by_host);
    for (int i = 0, node = 0; i < count; i++) {
        node += i > 0 && sorted[i].host != sorted[i - 1].host;
        made->place[sorted[i].rank] = node;
    }
    free(sorted);
    return finish_placing(made, placed);
}

static uint64_t mix(uint64_t hash, int value) {
    hash = (hash ^ (uint32_t)value) * UINT64_C(0x9e3779b97f4a7c15);
    return hash ^ (hash >> 29);
}

static uint64_t mix_network(uint64_t hash, const pycoll_network *network) {
    hash = mix(hash, network->tofu ? 2 : network->axes > 0);
    for (int axis = 0; axis < PYCOLL_MAX_AXES; axis++)
        hash = mix(hash, 2 * network->extent[axis] + network->wrap[axis]);
    return hash;
}

uint64_t pycoll_topology_hash(const pycoll_topology *topology) {
    uint64_t hash = mix_network(mix(1, topology->ranks), &topology->network);
    for (int rank = 0; rank < topology->ranks; rank++)
        hash = mix(hash, pycoll_place_of(topology, rank));
    if (topology->logical_place) {
        hash = mix_network(hash, &topology->logical);
        for (int rank = 0; rank < topology->ranks; rank++)
            hash = mix(hash, topology->logical_place[rank]);
    }
    return hash;
}

static bool same_network(const pycoll_network *a, const pycoll_network *b) {
    return a->tofu == b->tofu && !a->axes == !b->axes &&
           !memcmp(a->extent, b->extent, sizeof a->extent) &&
           !memcmp(a->wrap, b->wrap, sizeof a->wrap);
}

bool pycoll_topology_equal(const pycoll_topology *topology, const pycoll_topology *other) {
    if (topology->ranks != other->ranks || !same_network(&topology->network, &other->network) ||
        !same_network(&topology->logical, &other->logical))
        return false;
    for (int rank = 0; rank < topology->ranks; rank++)
        if (pycoll_place_of(topology, rank) != pycoll_place_of(other, rank) ||
            (topology->logical_place &&
             topology->logical_place[rank] != other->logical_place[rank]))
            return false;
    return true;
}

const char *pycoll_topology_name(const pycoll_topology *topology) {
    return topology->name;
}

bool pycoll_topology_is_switch(const pycoll_topology *topology) {
    return topology->network.axes == 0;
}

int pycoll_topology_ranks(const pycoll_topology *topology) {
    return topology->ranks;
}

int pycoll_topology_nodes(const pycoll_topology *topology) {
    if (!topology->place)
        return topology->ranks;
    pycoll_places taken = {0};
    bool ok = true;
    for (int rank = 0; ok && rank < topology->ranks; rank++)
        ok = pycoll_places_add(&taken, topology->place[rank]) >= 0;
    int nodes = ok ? taken.count : -1;
    pycoll_places_free(&taken);
    return nodes;
}

const pycoll_network *pycoll_topology_network(const pycoll_topology *topology) {
    return &topology->network;
}

const pycoll_network *pycoll_topology_logical_network(const pycoll_topology *topology) {
    return topology->logical_place ? &topology->logical : NULL;
}

void pycoll_topology_coordinates(const pycoll_topology *topology, int first, int count,
                                 int *coordinates) {
    for (int rank = first; rank < first + count; rank++, coordinates += PYCOLL_MAX_AXES) {
        int place = pycoll_place_of(topology, rank);
        pycoll_network_coordinates(&topology->network, place, coordinates);
        if (pycoll_topology_is_switch(topology))
            coordinates[0] = place;
    }
}

void pycoll_topology_logical_coordinates(const pycoll_topology *topology, int first, int count,
                                         int *coordinates) {
    for (int rank = first; rank < first + count; rank++, coordinates += PYCOLL_MAX_AXES)
        pycoll_network_coordinates(&topology->logical, topology->logical_place[rank], coordinates);
}

int pycoll_topology_hops(const pycoll_topology *placed, int rank, int other) {
    int from = pycoll_place_of(placed, rank);
    int to = pycoll_place_of(placed, other);
    if (pycoll_topology_is_switch(placed))
        return from != to;
    return pycoll_network_hops(&placed->network, from, to);
}
