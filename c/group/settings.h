/* A group's settings: from its arguments, else its parent, else PYCOLL_*, else the defaults. */
#ifndef PYCOLL_SETTINGS_H
#define PYCOLL_SETTINGS_H

#include "group/group.h"

typedef struct {
    const pycoll_topology *topology; /* NULL if none was given */
    pycoll_topology *parsed;         /* the same, if the caller must free it */
    bool describes_world;
    uint64_t topology_hash; /* a subgroup takes its parent's id, so that its cost is its own */
    pycoll_machine machine;
    bool guesses_machine; /* no profile was given */
    double timeout_s;
    size_t chunk_bytes;
    pycoll_algorithm algorithm;
    pycoll_transport_setting transport;
    pycoll_sums sums;
    bool strict;
    int aggregators;
    int threads; /* this rank's own affair, so never compared */
} pycoll_settings;

/* Even after a failure, `timeout_s` is usable and `parsed` must be freed. */
pycoll_status pycoll_read_settings(pycoll_engine *engine, const pycoll_blueprint *blueprint,
                                   pycoll_settings *settings);

/* A setting that all ranks must share, as they compare it and as an error shows it. */
typedef struct {
    uint64_t fingerprint;
    char text[80];
} pycoll_setting_line;

enum { PYCOLL_COMPARED_SETTINGS = 9 };

void pycoll_list_settings(const pycoll_settings *settings,
                          pycoll_setting_line lines[PYCOLL_COMPARED_SETTINGS]);

#endif
