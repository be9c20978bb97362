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
    size_t places = (size_t)ranks * (logical ? 2 : 1), name_bytes = strlen(name) + 1;
    pycoll_topology *made = calloc(1, sizeof *made + places * sizeof(int) + name_bytes);
    if (!made)
        return pycoll_out_of_memory("a topology");
    int *place = (int *)(made + 1);
    made->network = *network;
    made->ranks = ranks || !network->axes ? ranks : pycoll_network_places(network);
    made->stretches = ranks == 0;
    made->name = memcpy(place + places, name, name_bytes);
    if (ranks)
        made->place = place;
    if (ranks && logical) {
        made->logical = *logical;
        made->logical_place = place + ranks;
    }
    *topology = made;
    return PYCOLL_OK;
}
