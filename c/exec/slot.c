#include "exec/slot.h"

#include "support/platform.h"

enum { ALIGNMENT = 256 };

static size_t padded(size_t bytes) {
    return (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
}

pycoll_slot *pycoll_slot_create(int index, int channel, int step_capacity) {
    size_t room = (size_t)step_capacity;
    size_t each_bytes = 2 * sizeof(pycoll_transfer) + 2 * sizeof(pycoll_message);
    /* Not cleared: a cursor is large, and most of it is never used. */
    pycoll_slot *slot = malloc(sizeof *slot + room * each_bytes);
    if (!slot)
        return NULL;
    memset(slot, 0, offsetof(pycoll_slot, cursor));
    slot->index = index;
    slot->step.send = (pycoll_transfer *)(slot + 1);
    slot->step.receive = slot->step.send + room;
    slot->exchange.channel = channel;
    slot->exchange.send = (pycoll_message *)(slot->step.receive + room);
    slot->exchange.receive = slot->exchange.send + room;
    slot->exchange.receive->data = NULL;
    return slot;
}

size_t pycoll_slot_scratch_bytes(const pycoll_recipe *recipe) {
    return padded(recipe->scratch.stage_bytes) + padded(recipe->scratch.inbox_bytes);
}

void pycoll_slot_begin(pycoll_slot *slot, pycoll_operation *operation, char *scratch) {
    bool aggregates = operation->plan.rank >= operation->plan.setup->embedding->ranks;
    slot->state = PYCOLL_READY;
    slot->operation = operation;
    slot->plan = operation->plan;
    slot->plan.schedule =
        operation->tries_zero_copy ? &operation->zero_copy : &operation->recipe.schedule;
    slot->buffer[PYCOLL_IN] = (char *)operation->in; /* plans never write there */
    slot->buffer[PYCOLL_OUT] = aggregates ? scratch : operation->out;
    slot->buffer[PYCOLL_STAGE] = scratch;
    slot->operands = scratch + padded(operation->recipe.scratch.stage_bytes);
    slot->transport = slot->node = NULL;
    slot->exchange.signature = operation->signature;
    pycoll_cursor_start(&slot->cursor, &slot->plan, slot->index);
}

void pycoll_slot_fall_back(pycoll_slot *slot) {
    slot->plan.schedule = &slot->operation->recipe.schedule;
    pycoll_cursor_start(&slot->cursor, &slot->plan, slot->index);
}

static void address(pycoll_message *message, const pycoll_transfer *transfer, char *data,
                    size_t unit_bytes) {
    message->peer = transfer->peer;
    message->bytes = transfer->count * unit_bytes;
    message->data = data;
    message->mailbox_offset = transfer->source * unit_bytes;
    message->pushed = transfer->pushed;
}

void pycoll_slot_address(pycoll_slot *slot) {
    const pycoll_step *step = &slot->step;
    pycoll_exchange *exchange = &slot->exchange;
    size_t unit_bytes = slot->operation->unit_bytes[step->from];
    bool combines = step->action == PYCOLL_COMBINE;
    bool in_place = slot->buffer[step->from] == slot->buffer[step->to];

    exchange->sends = step->sends;
    for (int at = 0; at < step->sends; at++)
        address(&exchange->send[at], &step->send[at],
                slot->buffer[step->send[at].buffer] + step->send[at].offset * unit_bytes,
                unit_bytes);

    exchange->receives = 0;
    size_t operand_bytes = 0;
    for (int at = 0; at < step->receives; at++) {
        const pycoll_transfer *receive = &step->receive[at];
        if (receive->peer == slot->plan.rank)
            continue;
        char *landing = combines && !step->zero_copy
                            ? slot->operands + operand_bytes
                            : slot->buffer[step->to] + receive->offset * unit_bytes;
        address(&exchange->receive[exchange->receives++], receive, landing, unit_bytes);
        operand_bytes += receive->count * unit_bytes;
    }
    exchange->single_readers = combines && !step->overwrites_sends;
    exchange->zero_copy = step->zero_copy;
    exchange->overwrites_sends = step->overwrites_sends && in_place;
    exchange->will_reply = step->returns_result && in_place;
    exchange->reply_in_place = exchange->declined = exchange->disagrees = false;
}

static pycoll_form form_of(pycoll_buffer buffer) {
    return buffer == PYCOLL_STAGE ? PYCOLL_PARTIAL : PYCOLL_VALUE;
}

static void combine(const pycoll_slot *slot, char *to, const void **sources, size_t operands,
                    size_t count) {
    const pycoll_reduction *reduction = &slot->operation->reduction;
    if (slot->exchange.reply_in_place)
        pycoll_reduce_to_all(reduction, (void *const *)sources, operands, count);
    else
        pycoll_reduce(reduction, to, form_of(slot->step.to), sources, operands,
                      form_of(slot->step.from), count);
}

static void apply_share(const void *context, int share, int shares) {
    const pycoll_slot *slot = context;
    const pycoll_step *step = &slot->step;
    const pycoll_operation *operation = slot->operation;
    const pycoll_message *message = slot->exchange.receive;
    size_t unit_bytes = operation->unit_bytes[step->to];
    const void *sources[step->receives + 1];

    for (int first = 0, at = 0; at < step->receives; at++) {
        const pycoll_transfer *receive = &step->receive[at];
        size_t end, begin = pycoll_share_of(receive->count, share, shares, &end);
        size_t bytes = (end - begin) * unit_bytes;
        char *to = slot->buffer[step->to] + (receive->offset + begin) * unit_bytes;
        const char *from = sources[at] =
            receive->peer == slot->plan.rank
                ? slot->buffer[receive->buffer] +
                      (receive->source + begin) * operation->unit_bytes[receive->buffer]
                : (message++)->data + begin * operation->unit_bytes[step->from];

        if (step->action == PYCOLL_CLEAR) {
            memset(to, 0, bytes);
        } else if (step->action == PYCOLL_COPY) {
            if (from != to && operation->streams && step->to == PYCOLL_OUT)
                pycoll_stream(to, from, bytes);
            else if (from != to)
                pycoll_copy(to, from, bytes);
        } else if (at + 1 == step->receives || receive[1].offset != receive->offset) {
            combine(slot, to, sources + first, (size_t)(at + 1 - first), end - begin);
            first = at + 1;
        }
    }
}

void pycoll_slot_apply(const pycoll_slot *slot, const pycoll_workers *workers) {
    const pycoll_step *step = &slot->step;
    size_t units = 0;
    for (int at = 0; at < step->receives; at++)
        units += step->receive[at].count;
    /* What the network has put in its place needs no copy. */
    bool has_work =
        step->action != PYCOLL_COPY || !slot->transport || slot->transport == slot->node;
    pycoll_workers_run(workers, apply_share, slot,
                       has_work ? units * slot->operation->unit_bytes[step->from] : 0);
}
