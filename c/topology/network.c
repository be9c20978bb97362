#include "topology/network.h"

#include "support/report.h"

#include <stdint.h>
#include <stdlib.h>

const pycoll_network pycoll_fugaku = {
    .axes = 6,
    .extent = {24, 23, 24, 2, 3, 2},
    .wrap = {true, false, true, false, true, false},
    .tofu = true,
};

const pycoll_network pycoll_switch = {.extent = {1, 1, 1, 1, 1, 1}};

pycoll_status pycoll_network_init(pycoll_network *network, int axes, const int *extent,
                                  const bool *wrap) {
    if (axes < 1 || axes > PYCOLL_MAX_AXES)
        return pycoll_fail(PYCOLL_ERR_TOPOLOGY, "the shape has %d axes. Give 1 to %d.", axes,
                           PYCOLL_MAX_AXES);
    *network = (pycoll_network){.axes = axes};
    int64_t places = 1;
    for (int axis = 0; axis < PYCOLL_MAX_AXES; axis++) {
        int length = axis < axes ? extent[axis] : 1;
        if (length < 1)
            return pycoll_fail(PYCOLL_ERR_TOPOLOGY,
                               "axis %d has length %d. Give each axis a length of 1 or more.",
                               axis + 1, length);
        places *= length;
        if (places > PYCOLL_MAX_RANKS)
            return pycoll_fail(PYCOLL_ERR_TOPOLOGY,
                               "the shape has more nodes than the limit of %d. Use a smaller one.",
                               PYCOLL_MAX_RANKS);
        network->extent[axis] = length;
        network->wrap[axis] = length > 2 && wrap[axis];
    }
    return PYCOLL_OK;
}

int pycoll_network_places(const pycoll_network *network) {
    int places = 1;
    for (int axis = 0; axis < network->axes; axis++)
        places *= network->extent[axis];
    return places;
}

int pycoll_network_interfaces(const pycoll_network *network) {
    if (network->tofu)
        return PYCOLL_TOFU_INTERFACES;
    int links = 0;
    for (int axis = 0; axis < network->axes; axis++)
        links += network->extent[axis] > 2 ? 2 : network->extent[axis] - 1;
    return links > 0 ? links : 1;
}

int pycoll_network_place(const pycoll_network *network, const int coordinates[PYCOLL_MAX_AXES]) {
    int place = 0;
    for (int axis = network->axes - 1; axis >= 0; axis--)
        place = place * network->extent[axis] + coordinates[axis];
    return place;
}

void pycoll_network_coordinates(const pycoll_network *network, int place,
                                int coordinates[PYCOLL_MAX_AXES]) {
    for (int axis = 0; axis < PYCOLL_MAX_AXES; axis++) {
        coordinates[axis] = place % network->extent[axis];
        place /= network->extent[axis];
    }
}

int pycoll_network_hops(const pycoll_network *network, int place, int other) {
    int hops = 0;
    for (int axis = 0; place != other; axis++) {
        int extent = network->extent[axis];
        int apart = abs(place % extent - other % extent);
        hops += network->wrap[axis] && extent - apart < apart ? extent - apart : apart;
        place /= extent;
        other /= extent;
    }
    return hops;
}

int pycoll_network_neighbours(const pycoll_network *network, int place,
                              int neighbours[PYCOLL_MAX_LINKS]) {
    int count = 0;
    for (int axis = 0, stride = 1, rest = place; axis < network->axes; axis++) {
        int extent = network->extent[axis];
        int at = rest % extent;
        if (at + 1 < extent)
            neighbours[count++] = place + stride;
        else if (network->wrap[axis])
            neighbours[count++] = place - at * stride;
        if (at > 0)
            neighbours[count++] = place - stride;
        else if (network->wrap[axis])
            neighbours[count++] = place + (extent - 1) * stride;
        rest /= extent;
        stride *= extent;
    }
    return count;
}
