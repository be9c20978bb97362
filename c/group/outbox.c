#include "group/outbox.h"

#include <stdlib.h>

typedef struct {
    pycoll_link link;
    pycoll_ticket ticket;
    pycoll_envelope_header header;
    char content[];
} outgoing;

pycoll_status pycoll_outbox_send(pycoll_group *group, const int *peers, int count,
                                 pycoll_envelope_kind kind, const void *content, size_t bytes) {
    pycoll_wire *wire = group->wire;
    outgoing *copy = malloc(sizeof *copy + bytes);
    if (!copy)
        return pycoll_out_of_memory("a control message");
    copy->ticket = (pycoll_ticket){0};
    copy->header = (pycoll_envelope_header){wire->established ? group->id : 0, kind};
    memcpy(copy->content, content, bytes);
    pycoll_link_append(&group->outbox, &copy->link);

    pycoll_status status = PYCOLL_OK;
    for (int at = 0; at < count && status == PYCOLL_OK; at++)
        status = wire->ops->send(wire, (pycoll_address){peers[at], PYCOLL_INBOX_CHANNEL},
                                 &copy->header, sizeof copy->header + bytes, &copy->ticket);
    return status; /* NOLINT(clang-analyzer-unix.Malloc): the outbox holds it. */
}

void pycoll_outbox_sweep(pycoll_group *group, bool all) {
    for (pycoll_link *link = group->outbox.next, *next; link != &group->outbox; link = next) {
        outgoing *copy = PYCOLL_ITEM(link, outgoing, link);
        next = link->next;
        if (all || copy->ticket.pending == 0) {
            pycoll_link_remove(link);
            free(copy);
        }
    }
}

/* A note that cannot be sent is dropped: each rank's own timeout stands behind it. */
static void send_note(void *group, const int *peers, int count, const pycoll_note *note) {
    pycoll_outbox_send(group, peers, count, PYCOLL_NOTE, note, pycoll_note_bytes(note));
}

static void warn(void *group, const char *text) {
    (void)group;
    pycoll_log("%s", text);
}

pycoll_outlet pycoll_outbox_outlet(pycoll_group *group) {
    return (pycoll_outlet){send_note, warn, group};
}
