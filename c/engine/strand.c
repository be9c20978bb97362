/* Carrying out a strand's steps. */
#include "engine/state.h"

/* Steps that need no waiting, after which the other strands and groups get a turn. */
enum { STEPS_PER_TURN = 64 };

enum { PAUSES = 64 };

/* After folding this much, more messages may have arrived, and more urgent ones. */
enum { LONG_FOLD_BYTES = 8 << 10 };

static size_t padded(size_t bytes) {
    return (bytes + PYCOLL_CACHE_LINE - 1) / PYCOLL_CACHE_LINE * PYCOLL_CACHE_LINE;
}

static pycoll_strand *make_strand(const pycoll_group *group, int index) {
    size_t capacity = (size_t)pycoll_step_capacity(&group->setup);
    pycoll_strand *strand =
        calloc(1, sizeof *strand + capacity * (2 * sizeof(pycoll_transfer) + sizeof(void *)));
    if (!strand)
        return NULL;
    strand->index = index;
    strand->step.send = (pycoll_transfer *)(strand + 1);
    strand->step.receive = strand->step.send + capacity;
    strand->sources = (const void **)(strand->step.receive + capacity);
    const pycoll_array *mailboxes = group->mailboxes;
    if (mailboxes)
        strand->channel =
            pycoll_channel_open(mailboxes->mappings, mailboxes->ranks, mailboxes->rank, index,
                                pycoll_mailbox_buffer_bytes(&group->setup));
    return strand;
}

void pycoll_free_strands(pycoll_group *group) {
    for (int index = 0; index < PYCOLL_MAX_SLOTS; index++) {
        free(group->strand[index]);
        group->strand[index] = NULL;
    }
    pycoll_scratch_free(group->scratch);
    group->scratch = NULL;
    group->scratch_bytes = 0;
}

pycoll_status pycoll_start_strands(pycoll_group *group, const pycoll_scratch *scratch,
                                   const void *in, void *out) {
    pycoll_run_state *run = &group->run;
    size_t stage_bytes = padded(scratch->stage_bytes);
    size_t each_bytes = stage_bytes + padded(scratch->inbox_bytes);
    int strands = run->plan.schedule->lanes * run->plan.schedule->window;
    size_t bytes = (size_t)strands * each_bytes + PYCOLL_CACHE_LINE;

    if (bytes > group->scratch_bytes) {
        pycoll_scratch_free(group->scratch);
        group->scratch = pycoll_scratch_alloc(bytes);
        group->scratch_bytes = group->scratch ? bytes : 0;
        if (!group->scratch)
            return pycoll_out_of_memory("a collective's scratch space");
    }
    for (int index = 0; index < strands; index++) {
        if (!group->strand[index])
            group->strand[index] = make_strand(group, index);
        pycoll_strand *strand = group->strand[index];
        if (!strand)
            return pycoll_out_of_memory("a collective's state");
        char *stage = group->scratch + (size_t)index * each_bytes;
        strand->buffer[PYCOLL_IN] = (char *)in; /* plans never write there */
        strand->buffer[PYCOLL_OUT] = pycoll_serves(group) ? stage : out;
        strand->buffer[PYCOLL_STAGE] = stage;
        strand->inbox = stage + stage_bytes;
        strand->state = PYCOLL_READY;
        pycoll_cursor_start(&strand->cursor, &run->plan, index);
    }
    run->strands = run->unfinished = strands;
    return PYCOLL_OK;
}

/* Receives go first, so that a message finds its place rather than a bounce buffer. */
static pycoll_status post_messages(pycoll_group *group, pycoll_strand *strand) {
    const pycoll_run_state *run = &group->run;
    const pycoll_step *step = &strand->step;
    pycoll_address address = {.comm = group->comm, .tag = run->tag + strand->index};
    size_t unit_bytes = run->unit_bytes[step->from];
    char *inbox = strand->inbox;
    pycoll_status status = PYCOLL_OK;

    for (int at = 0; at < step->receives && status == PYCOLL_OK; at++) {
        const pycoll_transfer *receive = &step->receive[at];
        if (receive->peer == group->rank)
            continue;
        size_t bytes = receive->count * unit_bytes;
        char *landing = inbox;
        if (step->action == PYCOLL_COMBINE)
            inbox += bytes;
        else
            landing = strand->buffer[step->to] + receive->offset * unit_bytes;
        strand->sources[at] = landing;
        address.peer = receive->peer;
        status = pycoll_flight_receive(&group->flight, address, landing, bytes, &strand->pending);
    }
    for (int at = 0; at < step->sends && status == PYCOLL_OK; at++) {
        const pycoll_transfer *send = &step->send[at];
        address.peer = send->peer;
        status = pycoll_flight_send(&group->flight, address,
                                    strand->buffer[send->buffer] + send->offset * unit_bytes,
                                    send->count * unit_bytes, &strand->pending);
    }
    strand->state = PYCOLL_IN_FLIGHT;
    return status;
}

static pycoll_form form_of(pycoll_buffer buffer) {
    return buffer == PYCOLL_STAGE ? PYCOLL_PARTIAL : PYCOLL_VALUE;
}

/* Act on a step whose peers' data is at `strand->sources`. */
void pycoll_apply_step(const pycoll_run_state *run, pycoll_strand *strand) {
    const pycoll_step *step = &strand->step;
    size_t unit_bytes = run->unit_bytes[step->to];

    for (int first = 0, at = 0; at < step->receives; at++) {
        const pycoll_transfer *receive = &step->receive[at];
        char *to = strand->buffer[step->to] + receive->offset * unit_bytes;
        if (receive->peer == run->plan.rank)
            strand->sources[at] = strand->buffer[receive->buffer] +
                                  receive->source * run->unit_bytes[receive->buffer];

        if (step->action == PYCOLL_CLEAR) {
            memset(to, 0, receive->count * unit_bytes);
        } else if (step->action == PYCOLL_COPY) {
            if (strand->sources[at] == to)
                continue;
            if (run->streams && step->to == PYCOLL_OUT)
                pycoll_stream(to, strand->sources[at], receive->count * unit_bytes);
            else
                pycoll_copy(to, strand->sources[at], receive->count * unit_bytes);
        } else if (at + 1 == step->receives || receive[1].offset != receive->offset) {
            pycoll_reduce(&run->reduction, to, form_of(step->to), strand->sources + first,
                          (size_t)(at + 1 - first), form_of(step->from), receive->count);
            first = at + 1;
        }
    }
}

/* Ranks in step answer within a few pauses, sooner than the engine could come round again. */
static bool soon(bool (*ready)(pycoll_channel *), const pycoll_group *group, pycoll_strand *strand,
                 bool fresh) {
    int pauses = fresh && group->run.strands == 1 && !pycoll_engine.core_is_shared ? PAUSES : 0;
    while (!ready(&strand->channel)) {
        if (pauses-- == 0)
            return false;
        pycoll_pause();
    }
    return true;
}

static pycoll_status advance_strand(pycoll_group *group, pycoll_strand *strand) {
    pycoll_status status = PYCOLL_OK;
    for (int steps = 0; steps < STEPS_PER_TURN && status == PYCOLL_OK; group->steps++) {
        switch (strand->state) {
        case PYCOLL_READY:
            steps++;
            if (!pycoll_cursor_next(&strand->cursor, &strand->step)) {
                pycoll_empty_tray(strand);
                strand->state = PYCOLL_FINISHED;
                group->run.unfinished--;
            } else if (strand->step.within_node && group->mailboxes) {
                pycoll_post_round(group, strand);
            } else {
                status = post_messages(group, strand);
            }
            break;
        case PYCOLL_IN_FLIGHT:
            if (strand->pending > 0)
                return PYCOLL_OK;
            pycoll_apply_step(&group->run, strand);
            strand->state = PYCOLL_READY;
            break;
        case PYCOLL_IN_ROUND:
            if (!soon(pycoll_channel_all_posted, group, strand, steps > 0))
                return PYCOLL_OK;
            status = pycoll_finish_round(group, strand);
            if (status == PYCOLL_PENDING)
                return PYCOLL_OK;
            break;
        case PYCOLL_LENDING:
            if (!soon(pycoll_channel_all_finished, group, strand, steps > 0))
                return PYCOLL_OK;
            strand->state = PYCOLL_READY;
            break;
        case PYCOLL_FINISHED:
            return PYCOLL_OK;
        }
    }
    return status;
}

static pycoll_strand *most_urgent(const pycoll_group *group) {
    pycoll_strand *urgent = NULL;
    for (int index = 0; index < group->run.strands; index++) {
        pycoll_strand *strand = group->strand[index];
        if (strand->state <= PYCOLL_IN_FLIGHT && strand->pending == 0 &&
            (!urgent ||
             pycoll_cursor_order(&strand->cursor) < pycoll_cursor_order(&urgent->cursor)))
            urgent = strand;
    }
    return urgent;
}

static bool has_long_fold(const pycoll_run_state *run, const pycoll_strand *strand) {
    const pycoll_step *step = &strand->step;
    return strand->state == PYCOLL_IN_FLIGHT && step->action == PYCOLL_COMBINE && step->receives > 0 &&
           step->receive[0].count * run->unit_bytes[step->from] >= LONG_FOLD_BYTES;
}

pycoll_status pycoll_advance_strands(pycoll_group *group) {
    const pycoll_run_state *run = &group->run;
    pycoll_status status = PYCOLL_OK;
    for (int index = 0; index < run->strands && status == PYCOLL_OK; index++)
        if (run->strands == 1 || group->strand[index]->state > PYCOLL_IN_FLIGHT)
            status = advance_strand(group, group->strand[index]);

    for (int turn = 0; run->strands > 1 && turn < run->strands && status == PYCOLL_OK; turn++) {
        pycoll_strand *strand = most_urgent(group);
        if (!strand)
            break;
        bool looks_again = has_long_fold(run, strand), landed = false;
        status = advance_strand(group, strand);
        if (status == PYCOLL_OK && looks_again)
            status = pycoll_flight_poll(&group->flight, false, &landed);
    }
    return status;
}
