/* A pipeline slot: it takes its fragments of one operation through the plan, one step at a time. */
#ifndef PYCOLL_SLOT_H
#define PYCOLL_SLOT_H

#include "exec/operation.h"
#include "support/workers.h"
#include "transport/transport.h"

typedef enum {
    PYCOLL_IDLE,        /* it has no operation */
    PYCOLL_READY,       /* for its next step */
    PYCOLL_HELD,        /* it has that step, but the schedule's pacing holds it back */
    PYCOLL_EXCHANGING,  /* the step's messages are on their way */
    PYCOLL_ARRIVED,     /* and now wait to be added or copied */
    PYCOLL_HANDED_OVER, /* the workers do that */
    PYCOLL_RELEASING    /* peers still read this rank's memory */
} pycoll_slot_state;

typedef struct {
    pycoll_slot_state state;
    int index;
    pycoll_operation *operation;
    pycoll_plan plan;
    char *buffer[PYCOLL_BUFFERS];
    char *operands; /* where the messages of a combining step land */
    struct {
        pycoll_bookmark bookmark;
        char *operands;
    } ahead; /* the first step whose messages are not expected yet, and where those land */

    pycoll_step step;
    pycoll_transport *transport; /* of the step; NULL if it has no messages */
    pycoll_transport *node;      /* once the operation has used it */
    bool runs_ahead; /* the step has no messages, and the exchange is that of the one before */
    unsigned task;   /* its number, while the step is handed over */
    pycoll_exchange exchange;
    pycoll_cursor cursor;
} pycoll_slot;

/* Free it with free(). NULL if out of memory. */
pycoll_slot *pycoll_slot_create(int index, int channel, int step_capacity);

void pycoll_slot_begin(pycoll_slot *slot, pycoll_operation *operation, char *scratch);

/* Begin again, with the schedule that needs no zero copy. */
void pycoll_slot_fall_back(pycoll_slot *slot);

/* Tell the network of all later messages whose places are free. */
void pycoll_slot_look_ahead(pycoll_slot *slot, pycoll_transport *network, int step_capacity);

/* Turn the current step into an exchange. */
void pycoll_slot_address(pycoll_slot *slot);

/* Whether the exchange brings enough to add, now or from the stage, to share that out. */
static inline bool pycoll_slot_awaits_shared_work(const pycoll_slot *slot) {
    return (slot->step.action == PYCOLL_COMBINE || slot->step.to == PYCOLL_STAGE) &&
           slot->exchange.receives > 0 && slot->exchange.receive->bytes >= PYCOLL_LEAST_SHARE_BYTES;
}

/* The additions or copies of a step that has arrived, as a task on the slot, and what that reads.
 */
pycoll_task pycoll_slot_apply;
size_t pycoll_slot_work_bytes(const pycoll_slot *slot);

/* If a step that has been posted begins by copying this rank's own data, do that now. */
void pycoll_slot_copy_own(pycoll_slot *slot, const pycoll_workers *workers);

#endif
