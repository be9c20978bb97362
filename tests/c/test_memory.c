/* Whose memory a rank maps, and what its forked children keep. */
#include "job.h"

#include "transport/shm/segment.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

/* In twin containers, a peer's process and descriptor have the numbers of this rank's own. */
static void a_twins_segment_is_not_taken_for_ones_own(void) {
    enum { BYTES = 4096 };
    pycoll_segment_handle own;
    pycoll_segment *segment = pycoll_segment_create(BYTES, false, &own);
    CHECK(segment != NULL);
    pycoll_segment_handle twin = {own.process, own.descriptor, own.token + 1};

    CHECK(!pycoll_segment_attach(BYTES, &twin) && errno == ESRCH);
    CHECK(pycoll_segment_attach(BYTES, &own) == segment);

    pycoll_segment_close_handle(&own);
    pycoll_segment_unmap(segment);
    pycoll_segment_unmap(segment);
}

static const pycoll_wire_ops *usual_ops;
static uintptr_t inbox_begin, inbox_end;

static pycoll_status note_inbox(pycoll_wire *wire, pycoll_address from, void *data, size_t bytes,
                                pycoll_ticket *ticket) {
    uintptr_t page_bytes = (uintptr_t)sysconf(_SC_PAGESIZE);
    if (from.channel == PYCOLL_INBOX_CHANNEL) {
        inbox_begin = (uintptr_t)data / page_bytes * page_bytes;
        inbox_end = ((uintptr_t)data + bytes + page_bytes - 1) / page_bytes * page_bytes;
    }
    return usual_ops->receive(wire, from, data, bytes, ticket);
}

/* On Fugaku, the pages under a pending receive are missing in a forked child. */
static void a_pending_receive_shares_no_page_with_the_heap(job_rank *self) {
    enum { BLOCKS = 4096 };
    pycoll_wire *wire = pycoll_loopback_wire(self->network, &self->rank, 1, 0, 0);
    static pycoll_wire_ops ops;
    usual_ops = wire->ops;
    ops = *usual_ops;
    ops.receive = note_inbox;
    wire->ops = &ops;

    pycoll_group *group;
    pycoll_request *request;
    CHECK(pycoll_group_build_on(self->engine, wire, &(pycoll_blueprint){0}, &group) == PYCOLL_OK);
    pycoll_arguments message = {.call.collective = PYCOLL_RECV};
    CHECK(pycoll_start(group, &message, &request) == PYCOLL_OK && inbox_end > 0);

    static void *blocks[BLOCKS];
    for (size_t at = 0; at < BLOCKS; at++) {
        blocks[at] = malloc(1 + at % 512);
        CHECK((uintptr_t)blocks[at] < inbox_begin || (uintptr_t)blocks[at] >= inbox_end);
    }
    for (size_t at = 0; at < BLOCKS; at++)
        free(blocks[at]);

    message.call.collective = PYCOLL_SEND;
    CHECK(pycoll_run(group, &message) == PYCOLL_OK && pycoll_wait(request) == PYCOLL_OK);
    pycoll_group_free(group);
}

int main(void) {
    a_twins_segment_is_not_taken_for_ones_own();
    job_run((pycoll_loopback_options){.ranks = 1, .ranks_per_host = 1},
            a_pending_receive_shares_no_page_with_the_heap, NULL);
    return 0;
}
