/* A process's port: one VCQ on each of its interfaces, shared by all its groups.
 *
 * Every Put asks for all three notices. The port hands the sender's two to the Put's owner, and the
 * receiver's to the owner of the target that it wrote to. */
#ifndef PYCOLL_UTOFU_PORT_H
#define PYCOLL_UTOFU_PORT_H

#include "support/list.h"
#include "transport/utofu/library.h"

enum {
    PYCOLL_MOST_QUEUES = 6,
    PYCOLL_PUT_BYTES = 8 << 20, /* the most in one Put; the hardware stops short of 16 MiB */
    PYCOLL_PIGGYBACK_BYTES = 32,
    PYCOLL_TOFU_LINE_BYTES = 256,
    PYCOLL_FLYING_PUTS = 256 /* a Put's one byte of edata tells them apart */
};

typedef struct pycoll_put pycoll_put;

/* Its owner keeps it in place until `landed`, which is called last. `code` is uTofu's result. */
struct pycoll_put {
    uint64_t peer_id, source, target;
    size_t bytes;
    void *piggyback; /* the data itself, in place of `source` */
    void (*left)(pycoll_put *put);
    void (*landed)(pycoll_put *put, int code);

    /* The port's own. */
    pycoll_link link;
    bool has_left, has_landed;
    int edata, code;
};

typedef struct pycoll_target pycoll_target;

/* Memory that awaits Puts which end at a STADD from `least_end` to `most_end`. */
struct pycoll_target {
    pycoll_link link;
    uint64_t least_end, most_end;
    void (*arrived)(pycoll_target *target, uint64_t end);
};

typedef struct {
    bool is_open;
    uintptr_t vcq;
    uint64_t id;
    pycoll_link backlog; /* Puts that the TOQ had no room for */
    pycoll_link targets;
    int departing;    /* Puts that the TCQ has yet to report */
    double drained_s; /* when its long Puts will have left, at a link's full rate */
    int next_edata;
    pycoll_put *flying[PYCOLL_FLYING_PUTS];
} pycoll_queue;

typedef struct {
    pycoll_utofu_library library;
    int interfaces;
    uint16_t tni[PYCOLL_MOST_QUEUES];
    pycoll_queue queue[PYCOLL_MOST_QUEUES]; /* by interface */
    uint64_t news;                          /* counts the polls that found something */
    int failure;                            /* uTofu's first error that belongs to no Put, or 0 */
} pycoll_port;

/* Load the library and list the interfaces. No queue is open yet. */
pycoll_status pycoll_port_init(pycoll_port *port);

pycoll_status pycoll_port_open_queue(pycoll_port *port, int interface);
void pycoll_port_close_queue(pycoll_port *port, int interface);

/* The id to send to, for a peer's `id` as it gave it. */
uint64_t pycoll_port_route(const pycoll_port *port, int interface, uint64_t id);

/* Puts leave a queue in order. Returns whether this one needs no further polling to do so. It calls
 * neither of the Put's functions. */
bool pycoll_port_put(pycoll_port *port, int interface, pycoll_put *put);

/* About when a new Put could start to leave: a time of pycoll_now(), or 0 for at once. */
static inline double pycoll_port_free_s(const pycoll_port *port, int interface) {
    return port->queue[interface].departing > 0 ? port->queue[interface].drained_s : 0;
}

/* Whether every interface has about this much left to send. */
bool pycoll_port_is_loaded(const pycoll_port *port, size_t bytes);

void pycoll_port_await(pycoll_port *port, int interface, pycoll_target *target);

/* Hand out all notices, and return whether there were any. */
bool pycoll_port_poll(pycoll_port *port);

#endif
