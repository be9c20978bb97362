#include "transport/utofu/port.h"

#include "support/platform.h"
#include "support/report.h"
#include "topology/network.h"

#include <math.h>
#include <stdlib.h>

enum { LEAST_TIMED_BYTES = 8 << 10 }; /* a shorter Put is not worth a look at the clock */
static const double LINK_BYTES_PER_S = 6.35e9;

#define refuse(...) pycoll_fail(PYCOLL_ERR_ARGUMENT, __VA_ARGS__)

pycoll_status pycoll_port_init(pycoll_port *port) {
    pycoll_status status = pycoll_utofu_load(&port->library);
    if (status != PYCOLL_OK)
        return status;
    uint16_t *tnis = NULL;
    size_t count = 0;
    int code = port->library.get_onesided_tnis(&tnis, &count);
    if (code != PYCOLL_UTOFU_SUCCESS)
        return refuse("utofu_get_onesided_tnis returned %d", code);
    for (size_t at = 0; at < count && port->interfaces < PYCOLL_MOST_QUEUES; at++) {
        pycoll_utofu_caps *caps = NULL;
        if (port->library.query_onesided_caps(tnis[at], &caps) == PYCOLL_UTOFU_SUCCESS &&
            caps->put_bytes >= PYCOLL_PUT_BYTES && caps->edata_bytes >= 1 &&
            caps->piggyback_bytes >= PYCOLL_PIGGYBACK_BYTES)
            port->tni[port->interfaces++] = tnis[at];
    }
    free(tnis);
    return port->interfaces
               ? PYCOLL_OK
               : refuse("uTofu offers no interface, as in a job that shares its nodes");
}

pycoll_status pycoll_port_open_queue(pycoll_port *port, int interface) {
    pycoll_queue *queue = &port->queue[interface];
    /* A VCQ may share its hardware queue with MPI's, which other threads may be using. */
    int code =
        port->library.create_vcq(port->tni[interface], PYCOLL_UTOFU_THREAD_SAFE, &queue->vcq);
    if (code != PYCOLL_UTOFU_SUCCESS)
        return refuse("no queue is left (utofu_create_vcq returned %d)", code);
    code = port->library.query_vcq_id(queue->vcq, &queue->id);
    if (code != PYCOLL_UTOFU_SUCCESS) {
        port->library.free_vcq(queue->vcq);
        return refuse("utofu_query_vcq_id returned %d", code);
    }
    pycoll_link_init(&queue->backlog);
    pycoll_link_init(&queue->targets);
    queue->is_open = true;
    return PYCOLL_OK;
}

void pycoll_port_close_queue(pycoll_port *port, int interface) {
    port->library.free_vcq(port->queue[interface].vcq);
    port->queue[interface].is_open = false;
}

/* The node's place on Fugaku, or -1. */
static int place_of(const pycoll_port *port, uint64_t id) {
    uint8_t bytes[PYCOLL_MAX_AXES];
    uint16_t tni, cq, extra;
    int coordinates[PYCOLL_MAX_AXES];
    if (port->library.query_vcq_info(id, bytes, &tni, &cq, &extra) != PYCOLL_UTOFU_SUCCESS)
        return -1;
    for (int axis = 0; axis < PYCOLL_MAX_AXES; axis++) {
        if (bytes[axis] >= pycoll_fugaku.extent[axis])
            return -1;
        coordinates[axis] = bytes[axis];
    }
    return pycoll_network_place(&pycoll_fugaku, coordinates);
}

/* A fresh id's route to a neighbour is the one link between them. Only the library knows a route to
 * a distant node that avoids the broken ones. */
uint64_t pycoll_port_route(const pycoll_port *port, int interface, uint64_t id) {
    int here = place_of(port, port->queue[interface].id), there = place_of(port, id);
    if (here >= 0 && there >= 0 && pycoll_network_hops(&pycoll_fugaku, here, there) <= 1)
        return id;
    uint64_t routed = id;
    return port->library.set_vcq_id_path(&routed, NULL) == PYCOLL_UTOFU_SUCCESS ? routed : id;
}

/* ---- Sending ---- */

static int post(const pycoll_port *port, pycoll_queue *queue, pycoll_put *put) {
    const unsigned long flags =
        PYCOLL_UTOFU_TCQ_NOTICE | PYCOLL_UTOFU_LOCAL_NOTICE | PYCOLL_UTOFU_REMOTE_NOTICE;
    for (int tried = 0; queue->flying[queue->next_edata]; tried++) {
        if (tried == PYCOLL_FLYING_PUTS)
            return PYCOLL_UTOFU_BUSY;
        queue->next_edata = (queue->next_edata + 1) % PYCOLL_FLYING_PUTS;
    }
    put->edata = queue->next_edata;
    int code =
        put->piggyback
            ? port->library.put_piggyback(queue->vcq, put->peer_id, put->piggyback, put->target,
                                          put->bytes, (uint64_t)put->edata, flags, put)
            : port->library.put(queue->vcq, put->peer_id, put->source, put->target, put->bytes,
                                (uint64_t)put->edata, flags, put);
    if (code == PYCOLL_UTOFU_SUCCESS) {
        queue->flying[put->edata] = put;
        queue->departing++;
    } else if (code != PYCOLL_UTOFU_BUSY) {
        put->code = code;
    }
    return code;
}

bool pycoll_port_put(pycoll_port *port, int interface, pycoll_put *put) {
    pycoll_queue *queue = &port->queue[interface];
    put->has_left = put->has_landed = false;
    put->code = PYCOLL_UTOFU_SUCCESS;
    if (put->bytes >= LEAST_TIMED_BYTES)
        queue->drained_s = fmax(pycoll_port_free_s(port, interface), pycoll_now()) +
                           (double)put->bytes / LINK_BYTES_PER_S;
    if (pycoll_link_is_alone(&queue->backlog) && post(port, queue, put) == PYCOLL_UTOFU_SUCCESS)
        return true;
    pycoll_link_append(&queue->backlog, &put->link);
    return false;
}

bool pycoll_port_is_loaded(const pycoll_port *port, size_t bytes) {
    for (int interface = 0; interface < port->interfaces; interface++) {
        double free_s = pycoll_port_free_s(port, interface);
        if (port->queue[interface].is_open &&
            (free_s == 0 || free_s < pycoll_now() + (double)bytes / LINK_BYTES_PER_S))
            return false;
    }
    return true;
}

static bool post_backlog(const pycoll_port *port, pycoll_queue *queue) {
    bool moved = false;
    while (!pycoll_link_is_alone(&queue->backlog)) {
        pycoll_put *put = PYCOLL_ITEM(queue->backlog.next, pycoll_put, link);
        if (put->code == PYCOLL_UTOFU_SUCCESS && post(port, queue, put) == PYCOLL_UTOFU_BUSY)
            break;
        moved = true;
        pycoll_link_remove(&put->link);
        if (put->code != PYCOLL_UTOFU_SUCCESS) {
            put->left(put);
            put->landed(put, put->code);
        }
    }
    return moved;
}

/* A Put's two notices come through different queues, and so in either order. */
static void note(pycoll_queue *queue, pycoll_put *put, int code) {
    put->code = put->code ? put->code : code;
    if (put->has_left && put->has_landed) {
        queue->flying[put->edata] = NULL;
        put->landed(put, put->code);
    }
}

static bool drain_tcq(pycoll_port *port, pycoll_queue *queue) {
    bool moved = false;
    while (queue->departing > 0) {
        void *cookie = NULL;
        int code = port->library.poll_tcq(queue->vcq, 0, &cookie);
        pycoll_put *put = cookie;
        if (code != PYCOLL_UTOFU_NOT_FOUND && !put && !port->failure)
            port->failure = code;
        if (code == PYCOLL_UTOFU_NOT_FOUND || !put)
            break;
        moved = true;
        queue->departing--;
        put->has_left = true;
        put->has_landed |= code != PYCOLL_UTOFU_SUCCESS; /* it never will */
        put->left(put);
        note(queue, put, code);
    }
    return moved;
}

/* ---- Receiving ---- */

/* Targets in use stay at the front, ahead of those of idle groups. */
void pycoll_port_await(pycoll_port *port, int interface, pycoll_target *target) {
    pycoll_link_append(port->queue[interface].targets.next, &target->link);
}

static void deliver(pycoll_queue *queue, uint64_t end) {
    for (pycoll_link *link = queue->targets.next; link != &queue->targets; link = link->next) {
        pycoll_target *target = PYCOLL_ITEM(link, pycoll_target, link);
        if (end >= target->least_end && end <= target->most_end) {
            pycoll_link_remove(link);
            pycoll_link_append(queue->targets.next, link);
            target->arrived(target, end);
            return;
        }
    }
}

static bool drain_mrq(pycoll_port *port, pycoll_queue *queue) {
    for (bool moved = false;; moved = true) {
        pycoll_utofu_notice notice = {.type = UINT8_MAX};
        int code = port->library.poll_mrq(queue->vcq, 0, &notice);
        if (code == PYCOLL_UTOFU_NOT_FOUND)
            return moved;
        pycoll_put *put = notice.type == PYCOLL_UTOFU_LOCAL_PUT
                              ? queue->flying[notice.edata % PYCOLL_FLYING_PUTS]
                              : NULL;
        if (put) {
            put->has_landed = true;
            note(queue, put, code);
        } else if (code != PYCOLL_UTOFU_SUCCESS) {
            port->failure = port->failure ? port->failure : code;
            return moved;
        } else if (notice.type == PYCOLL_UTOFU_REMOTE_PUT) {
            deliver(queue, notice.remote_end);
        }
    }
}

bool pycoll_port_poll(pycoll_port *port) {
    bool moved = false;
    for (pycoll_queue *queue = port->queue; queue < port->queue + port->interfaces; queue++) {
        if (!queue->is_open)
            continue;
        moved |= drain_tcq(port, queue);
        moved |= drain_mrq(port, queue);
        moved |= post_backlog(port, queue);
    }
    port->news += moved;
    return moved;
}
