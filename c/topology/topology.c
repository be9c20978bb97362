/* Making, comparing and querying topologies. */
#include "topology/layout.h"

#include "support/report.h"

#include <stdlib.h>
#include <string.h>

pycoll_status pycoll_check_ranks(int ranks) {
    if (ranks >= 1 && ranks <= PYCOLL_MAX_RANKS)
        return PYCOLL_OK;
    return pycoll_fail(PYCOLL_ERR_TOPOLOGY, "cannot place %d ranks. Use 1 to the limit of %d.",
                       ranks, PYCOLL_MAX_RANKS);
}

pycoll_status pycoll_topology_new(const pycoll_network *network, const pycoll_network *logical,
                                  int ranks, const char *name, pycoll_topology **topology) {
    pycoll_topology *made = calloc(1, sizeof *made);
    if (!made)
        return pycoll_out_of_memory("a topology");
    made->network = *network;
    made->ranks = ranks || !network->axes ? ranks : pycoll_network_places(network);
    made->stretches = ranks == 0;
    size_t name_bytes = strlen(name) + 1;
    made->name = malloc(name_bytes);
    if (ranks)
        made->place = calloc((size_t)ranks, sizeof(int));
    if (ranks && logical) {
        made->logical = *logical;
        made->logical_place = calloc((size_t)ranks, sizeof(int));
    }
    if (!made->name || (ranks && (!made->place || (logical && !made->logical_place)))) {
        pycoll_topology_free(made);
        return pycoll_out_of_memory("a topology");
    }
    memcpy(made->name, name, name_bytes);
    *topology = made;
    return PYCOLL_OK;
}

void pycoll_topology_free(pycoll_topology *topology) {
    if (!topology)
        return;
    free(topology->place);
    free(topology->logical_place);
    free(topology->name);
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
static pycoll_status renumber_hosts(pycoll_topology *placed, int limit) {
    int *number = calloc((size_t)limit, sizeof *number);
    if (!number)
        return pycoll_out_of_memory("a topology");
    for (int rank = 0, nodes = 0; rank < placed->ranks; rank++) {
        int *known = &number[placed->place[rank]];
        if (!*known)
            *known = ++nodes;
        placed->place[rank] = *known - 1;
    }
    free(number);
    return PYCOLL_OK;
}

static pycoll_status finish_placing(pycoll_topology *made, int limit, pycoll_topology **placed) {
    pycoll_status status = made->network.axes ? PYCOLL_OK : renumber_hosts(made, limit);
    if (status == PYCOLL_OK)
        *placed = made;
    else
        pycoll_topology_free(made);
    return status;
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
    return finish_placing(made, size, placed);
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
    return finish_placing(made, count, placed);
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
    bool *taken = calloc((size_t)pycoll_place_limit(topology), sizeof *taken);
    if (!taken)
        return -1;
    int nodes = 0;
    for (int rank = 0; rank < topology->ranks; rank++) {
        nodes += !taken[topology->place[rank]];
        taken[topology->place[rank]] = true;
    }
    free(taken);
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
