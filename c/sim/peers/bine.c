/* Bine's allreduce for long vectors on a torus (De Sensi et al., "Bine Trees", SC25), whose
 * partners are those of Swing (De Sensi et al., NSDI 2024).
 *
 * The vector is split among the ports, two for each axis and six at most. A port has an interface
 * and a thread. It halves its share with one partner after another, taking the axes in turn, and
 * then doubles it back. Each pair of ports starts on its own axis, and the two mirror each other:
 *
 *     step on an axis      0   1   2   3   4
 *     even positions go   +1  -1  +3  -5  +11       and odd ones the other way
 *
 * That needs lengths that are powers of two. Any other axis, and the ranks of a node, are reduced
 * round a ring, which moves no more bytes. */
#include "sim/peers/bine.h"

#include "sim/job.h"

#include <math.h>

enum { MOST_RINGS = 32 };

typedef struct {
    sim_peer peer;
    sim_range share;
    sim_ring rings[MOST_RINGS];
    int ring_count;
    int *running;
    sim_actor *caller;
} port;

/* A rank's row along one axis. */
typedef struct {
    int length, stride, rank;
    int direction; /* -1 if mirrored */
} row;

static int wrap(int position, int length) {
    return (position % length + length) % length;
}

static int own_position(row along) {
    return wrap(along.direction * (along.rank / along.stride), along.length);
}

static int rank_at(row along, int position) {
    int here = along.rank / along.stride % along.length;
    return along.rank + (wrap(along.direction * position, along.length) - here) * along.stride;
}

static sim_ring whole_row(row along) {
    int own = own_position(along);
    return (sim_ring){along.length, own, rank_at(along, own + 1), rank_at(along, own - 1)};
}

static int partner(int position, int step, int length) {
    int distance = 1;
    for (int at = 0; at < step; at++)
        distance = 1 - 2 * distance;
    return wrap(position + (position % 2 ? -distance : distance), length);
}

/* The lowest position that shares its data with `position` from `step` on. */
static int lowest_reached(int position, int step, int length) {
    if (1 << step == length)
        return position;
    int own = lowest_reached(position, step + 1, length);
    int other = lowest_reached(partner(position, step, length), step + 1, length);
    return own < other ? own : other;
}

/* Ranks that meet later must keep the same half now, so that every message is contiguous. */
static sim_ring pair(row along, int step) {
    int own = own_position(along), other = partner(own, step, along.length);
    bool upper =
        lowest_reached(own, step + 1, along.length) > lowest_reached(other, step + 1, along.length);
    return (sim_ring){2, upper, rank_at(along, other), rank_at(along, other)};
}

static void list_rings(port *self, const sim_shape *shape, int first_axis, int direction) {
    int rank = self->peer.call.rank, stride = shape->local;
    row rows[PYCOLL_MAX_AXES];
    for (int axis = 0; axis < shape->axes; stride *= shape->length[axis++])
        rows[axis] = (row){shape->length[axis], stride, rank, direction};

    self->rings[self->ring_count++] = whole_row((row){shape->local, 1, rank, direction});
    for (int step = 0; 1 << step < self->peer.call.size; step++) {
        for (int turn = 0; turn < shape->axes; turn++) {
            row along = rows[(first_axis + turn) % shape->axes];
            bool halves = (along.length & (along.length - 1)) == 0;
            if (halves && 1 << step < along.length)
                self->rings[self->ring_count++] = pair(along, step);
            else if (!halves && step == 0)
                self->rings[self->ring_count++] = whole_row(along);
        }
    }
}

static void run_port(void *context) {
    port *self = context;
    sim_rings_allreduce(&self->peer, self->rings, self->ring_count, self->share);
    --*self->running;
    sim_notify(self->caller, 0);
}

void sim_bine_allreduce(const sim_peer *peer, const sim_shape *shape, pycoll_wire *const *wires) {
    int pairs = 2 * shape->axes < SIM_BINE_PORTS ? shape->axes : SIM_BINE_PORTS / 2;
    int count = pairs ? 2 * pairs : SIM_BINE_PORTS, running = count;
    port ports[SIM_BINE_PORTS];
    for (int at = count - 1; at >= 0; at--) {
        ports[at] = (port){.peer = *peer,
                           .share = sim_part((sim_range){0, peer->call.call.count}, at, count),
                           .running = &running,
                           .caller = sim_self()};
        ports[at].peer.wire = wires[at];
        list_rings(&ports[at], shape, at / 2 * 2 * shape->axes / count, at % 2 ? -1 : 1);
        if (at > 0) {
            sim_spend(sim_job.costs.wake_s);
            sim_spawn(sim_own_rank(), run_port, &ports[at]);
        } else {
            run_port(&ports[at]);
        }
    }
    while (running > 0)
        sim_idle(INFINITY);
}
