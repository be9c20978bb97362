/* A group's settings: from its arguments, else its parent, else PYCOLL_*, else the defaults. */
#ifndef PYCOLL_SETTINGS_H
#define PYCOLL_SETTINGS_H

#include "engine/engine.h"

typedef struct {
    const pycoll_topology *topology; /* NULL if none was given */
    pycoll_topology *parsed;         /* the same, if the caller must free it */
    bool describes_world;
    pycoll_machine machine;
    bool guesses_machine; /* no profile was given */
    double timeout_s;
    size_t chunk_bytes;
    pycoll_algorithm algorithm;
    bool strict;
} pycoll_settings;

/* Even after a failure, `timeout_s` is usable and `parsed` must be freed. */
pycoll_status pycoll_read_settings(const pycoll_blueprint *blueprint, pycoll_settings *settings);

#endif
