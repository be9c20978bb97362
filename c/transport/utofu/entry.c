#include "transport/utofu/entry.h"

#include <stdlib.h>

enum { MOST_NOTES = PYCOLL_TOFU_LINE_BYTES / sizeof(pycoll_header) };

void pycoll_entry_move(pycoll_link *list, pycoll_entry *moved) {
    pycoll_link_remove(&moved->link);
    pycoll_link_append(list, &moved->link);
}

pycoll_entry *pycoll_entry_add(pycoll_peer *peer, pycoll_link *list, pycoll_header head,
                               size_t room_bytes) {
    pycoll_entry *made = malloc(sizeof *made + room_bytes);
    if (!made) {
        peer->context->fault = "this rank is out of memory";
        return NULL;
    }
    *made = (pycoll_entry){.peer = peer, .header = head};
    pycoll_link_init(&made->target.link);
    pycoll_link_append(list, &made->link);
    return made;
}

void pycoll_entry_await(pycoll_entry *awaited, pycoll_ticket *ticket) {
    awaited->ticket = ticket;
    ticket->pending++;
}

pycoll_entry *pycoll_entry_add_awaited(pycoll_peer *peer, pycoll_link *list, pycoll_header head,
                                       const void *data, size_t bytes, pycoll_ticket *ticket) {
    pycoll_entry *made = pycoll_entry_add(peer, list, head, 0);
    if (made) {
        made->data = (char *)data;
        made->bytes = bytes;
        pycoll_entry_await(made, ticket);
    }
    return made;
}

void pycoll_entry_discard(pycoll_entry *done) {
    pycoll_link_remove(&done->link);
    free(done);
}

void pycoll_entry_release_memory(pycoll_entry *done) {
    pycoll_link_remove(&done->target.link);
    pycoll_lease_end(done->peer->stream->memory, &done->lease);
}

void pycoll_entry_finish(pycoll_entry *done) {
    pycoll_entry_release_memory(done);
    pycoll_entry_move(&done->peer->context->finished, done);
}

bool pycoll_peer_context_reap(pycoll_peer_context *context, bool still_exist) {
    pycoll_link *list = &context->finished;
    bool any = !pycoll_link_is_alone(list);
    for (pycoll_link *link = list->next, *next; link != list; link = next) {
        pycoll_entry *done = pycoll_entry_at(link);
        next = link->next;
        if (done->ticket && still_exist)
            pycoll_ticket_count_down(done->ticket);
        free(done);
    }
    pycoll_link_init(list);
    return any;
}

/* Write the first message of the outbox, and if that is a note, the notes behind it too. One that
 * has a ticket ends the record, since only `*last` hears when it has left. */
static pycoll_written write_record(pycoll_peer *peer, pycoll_entry **last) {
    pycoll_entry *next = *last = pycoll_entry_at(peer->outbox.next);
    if (next->header.kind == PYCOLL_SHORT_MESSAGE)
        return pycoll_records_write(peer->stream, &next->header, PYCOLL_SHORT_HEADER_BYTES,
                                    next->data, next->bytes, next);
    pycoll_header notes[MOST_NOTES];
    size_t count = 0;
    do {
        *last = next;
        notes[count++] = next->header;
        next = next->link.next == &peer->outbox ? NULL : pycoll_entry_at(next->link.next);
    } while (count < MOST_NOTES && !(*last)->ticket && next &&
             next->header.kind != PYCOLL_SHORT_MESSAGE);
    return pycoll_records_write(peer->stream, notes, count * sizeof *notes, NULL, 0, *last);
}

void pycoll_empty_outbox(pycoll_peer *peer) {
    while (!pycoll_link_is_alone(&peer->outbox) && pycoll_records_is_open(peer->stream)) {
        pycoll_entry *last = NULL;
        pycoll_written written = write_record(peer, &last);
        if (written == PYCOLL_NO_ROOM)
            return;
        while (pycoll_entry_at(peer->outbox.next) != last)
            pycoll_entry_finish(pycoll_entry_at(peer->outbox.next));
        last->departing = written == PYCOLL_QUEUED;
        if (written == PYCOLL_STARTED)
            pycoll_entry_finish(last);
        else
            pycoll_entry_move(&peer->leaving, last);
    }
}
