/* Arithmetic on a mesh or torus. A *place* numbers a node, the first axis varying fastest. */
#ifndef PYCOLL_NETWORK_H
#define PYCOLL_NETWORK_H

#include "pycoll.h"

enum { PYCOLL_MAX_AXES = 6, PYCOLL_MAX_RANKS = 1 << 24 };
enum { PYCOLL_MAX_LINKS = 2 * PYCOLL_MAX_AXES, PYCOLL_TOFU_INTERFACES = 6 };

/* The nodes and links of a mesh or torus. Axes from `axes` on have extent 1. */
typedef struct {
    int axes; /* 0 for a switch */
    int extent[PYCOLL_MAX_AXES];
    bool wrap[PYCOLL_MAX_AXES]; /* never on an axis shorter than 3, where it adds no link */
    bool tofu;                  /* the axes are X, Y, Z, a, b, c, and a node has six interfaces */
} pycoll_network;

extern const pycoll_network pycoll_fugaku;
extern const pycoll_network pycoll_switch;

/* Fails unless there are 1 to 6 positive extents and at most PYCOLL_MAX_RANKS nodes. */
pycoll_status pycoll_network_init(pycoll_network *network, int axes, const int *extent,
                                  const bool *wrap);

int pycoll_network_places(const pycoll_network *network);

/* The links that one node can drive at once. */
int pycoll_network_interfaces(const pycoll_network *network);

int pycoll_network_place(const pycoll_network *network, const int coordinates[PYCOLL_MAX_AXES]);

void pycoll_network_coordinates(const pycoll_network *network, int place,
                                int coordinates[PYCOLL_MAX_AXES]);

int pycoll_network_hops(const pycoll_network *network, int place, int other);

/* List the places one hop from `place`, and return their number. */
int pycoll_network_neighbours(const pycoll_network *network, int place,
                              int neighbours[PYCOLL_MAX_LINKS]);

#endif
