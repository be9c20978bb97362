#include "exec/slot.h"

#include "kernels/stream.h"
#include "plan/range.h"
#include "support/platform.h"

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

void pycoll_slot_begin(pycoll_slot *slot, pycoll_operation *operation, char *scratch) {
    bool aggregates = operation->plan.rank >= operation->plan.setup->embedding->ranks;
    const pycoll_scratch *room = &operation->recipe.scratch;
    slot->state = PYCOLL_READY;
    slot->operation = operation;
    slot->plan = operation->plan;
    slot->plan.schedule =
        operation->tries_zero_copy ? &operation->zero_copy : &operation->recipe.schedule;
    slot->buffer[PYCOLL_IN] = (char *)operation->in; /* plans never write there */
    slot->buffer[PYCOLL_OUT] = aggregates ? scratch : operation->out;
    slot->buffer[PYCOLL_STAGE] = scratch;
    slot->buffer[PYCOLL_SCALES] = scratch + pycoll_in_lines(room->stage_bytes);
    slot->buffer[PYCOLL_SHORT_SUMS] =
        slot->buffer[PYCOLL_SCALES] + pycoll_in_lines(room->scales_bytes);
    slot->buffer[PYCOLL_RESULTS] =
        slot->buffer[PYCOLL_SHORT_SUMS] + pycoll_in_lines(room->short_sums_bytes);
    slot->operands = slot->buffer[PYCOLL_RESULTS] + pycoll_in_lines(room->results_bytes);
    slot->ahead.bookmark = (pycoll_bookmark){0};
    slot->ahead.operands = slot->operands;
    slot->transport = slot->node = NULL;
    slot->exchange.signature = operation->signature;
    slot->exchange.is_expected = slot->plan.schedule->looks_ahead;
    if (!operation->script)
        pycoll_cursor_start(&slot->cursor, &slot->plan, slot->index - operation->first_slot);
}

void pycoll_slot_fall_back(pycoll_slot *slot) {
    slot->plan.schedule = &slot->operation->recipe.schedule;
    pycoll_cursor_start(&slot->cursor, &slot->plan, slot->index - slot->operation->first_slot);
}

static void address(pycoll_message *message, const pycoll_transfer *transfer, char *data,
                    size_t unit_bytes) {
    message->peer = transfer->peer;
    message->bytes = transfer->count * unit_bytes;
    message->data = data;
    message->mailbox_offset = transfer->source * unit_bytes;
    message->pushed = transfer->pushed;
}

/* Fill in a step's incoming messages, and return their number. If the schedule looks ahead, their
 * part of the inbox is not used again. */
static int address_receives(const pycoll_slot *slot, const pycoll_step *step, char **inbox,
                            pycoll_message *messages) {
    size_t unit_bytes = slot->operation->recipe.unit_bytes[step->from], operand_bytes = 0;
    bool uses_inbox =
        step->action == PYCOLL_COMBINE ? !step->zero_copy : step->addressing == PYCOLL_SCATTERED;
    int count = 0;
    for (int at = 0; at < step->receives; at++) {
        const pycoll_transfer *receive = &step->receive[at];
        if (receive->peer == slot->plan.rank)
            continue;
        char *landing = uses_inbox ? *inbox + operand_bytes
                                   : slot->buffer[step->to] + receive->offset * unit_bytes;
        address(&messages[count++], receive, landing, unit_bytes);
        operand_bytes += receive->count * unit_bytes;
    }
    if (uses_inbox && slot->exchange.is_expected)
        *inbox += pycoll_in_lines(operand_bytes);
    return count;
}

/* Only the first phase sends from the input, which may be the output too. So nothing lands in the
 * output before that is over, and its registration does not hold up the start. */
void pycoll_slot_look_ahead(pycoll_slot *slot, pycoll_transport *network, int step_capacity) {
    pycoll_transfer sends[step_capacity], receives[step_capacity];
    pycoll_message messages[step_capacity];
    pycoll_step step = {.send = sends, .receive = receives};
    pycoll_signed_address from = {.channel = slot->exchange.channel, slot->exchange.signature};
    for (pycoll_bookmark next = slot->ahead.bookmark;
         pycoll_cursor_look_ahead(&slot->cursor, &next, &step) &&
         (step.to != PYCOLL_OUT || slot->cursor.next.phase > 0);
         slot->ahead.bookmark = next) {
        int count = address_receives(slot, &step, &slot->ahead.operands, messages);
        for (const pycoll_message *message = messages; message < messages + count; message++) {
            from.peer = message->peer;
            network->ops->expect(network, from, message->data, message->bytes);
        }
    }
}

void pycoll_slot_address(pycoll_slot *slot) {
    const pycoll_step *step = &slot->step;
    pycoll_exchange *exchange = &slot->exchange;
    size_t unit_bytes = slot->operation->recipe.unit_bytes[step->from];
    bool combines = step->action == PYCOLL_COMBINE;
    bool in_place = slot->buffer[step->from] == slot->buffer[step->to];

    exchange->sends = step->sends;
    for (int at = 0; at < step->sends; at++)
        address(&exchange->send[at], &step->send[at],
                slot->buffer[step->send[at].buffer] + step->send[at].offset * unit_bytes,
                unit_bytes);
    exchange->receives = address_receives(slot, step, &slot->operands, exchange->receive);
    exchange->single_readers = combines && !step->overwrites_sends;
    exchange->zero_copy = step->zero_copy;
    exchange->overwrites_sends = step->overwrites_sends && in_place;
    exchange->will_reply = step->returns_result && in_place;
    exchange->reply_in_place = exchange->declined = exchange->disagrees = false;
}

/* ---- Using what has arrived ---- */

/* The receives that make one result: one for a copy, and all the operands of a reduction. */
typedef struct {
    const pycoll_slot *slot;
    pycoll_layout *layout;
    const pycoll_transfer *receive;
    const pycoll_message *message; /* of the first that comes from a peer */
    int operands;
} result;

/* The address of `offset` in a buffer. If that is seen through the layout, `*count` shrinks to what
 * is left of the block. */
static char *locate(const result *work, pycoll_buffer buffer, size_t offset,
                    pycoll_addressing laid_out_if, size_t *count) {
    if (work->slot->step.addressing == laid_out_if) {
        pycoll_range block = work->layout->locate(work->layout, offset);
        *count = pycoll_min(*count, block.count);
        offset = block.begin;
    }
    return work->slot->buffer[buffer] + offset * work->slot->operation->recipe.unit_bytes[buffer];
}

/* Two operands commute, so the other rank's can go second, as the kernel prefers. */
static void reduce_in_place(const result *work, const pycoll_reduction *reduction,
                            const void **sources, size_t count) {
    bool swaps = work->operands == 2 && work->receive->peer != work->slot->plan.rank;
    const void *swapped[] = {sources[swaps], *sources};
    pycoll_reduce_to_all(reduction, (void *const *)(swaps ? swapped : sources), work->operands,
                         count);
}

/* Make up to `count` units of a result, from unit `begin` on. Returns how many it has made. */
static size_t make_block(const result *work, size_t begin, size_t count) {
    const pycoll_slot *slot = work->slot;
    const pycoll_step *step = &slot->step;
    const pycoll_operation *operation = slot->operation;
    const pycoll_message *message = work->message;
    size_t operands = (size_t)work->operands, value = operands; /* one that is not yet partial */
    const void *sources[operands];
    pycoll_reduction reduction = operation->recipe.reduction;

    for (size_t at = 0; at < operands; at++) {
        const pycoll_transfer *receive = &work->receive[at];
        if (receive->peer != slot->plan.rank) {
            sources[at] = (message++)->data + begin * operation->recipe.unit_bytes[step->from];
            continue;
        }
        sources[at] =
            locate(work, receive->buffer, receive->source + begin, PYCOLL_GATHERED, &count);
        if (pycoll_form_of(receive->buffer) != pycoll_form_of(step->from) &&
            pycoll_call_has_partial_form(&slot->plan.call))
            value = at;
        if (receive->buffer == PYCOLL_IN)
            reduction.scales =
                slot->buffer[PYCOLL_SCALES] + (receive->source + begin - step->scales_origin) *
                                                  operation->recipe.unit_bytes[PYCOLL_SCALES];
    }
    char *to = locate(work, step->to, work->receive->offset + begin, PYCOLL_SCATTERED, &count);
    size_t bytes = count * operation->recipe.unit_bytes[step->to];

    if (step->action == PYCOLL_CLEAR)
        pycoll_clear(to, bytes);
    else if (step->action == PYCOLL_COPY && *sources == to)
        return count;
    else if (step->action == PYCOLL_COPY && operation->recipe.streams && step->to == PYCOLL_OUT)
        pycoll_stream(to, *sources, bytes);
    else if (step->action == PYCOLL_COPY)
        pycoll_copy(to, *sources, bytes);
    else if (slot->exchange.reply_in_place)
        reduce_in_place(work, &reduction, sources, count);
    else if (step->from == PYCOLL_SHORT_SUMS)
        pycoll_reduce_short(&reduction, to, pycoll_form_of(step->to), sources, operands, value,
                            count);
    else if (value < operands)
        pycoll_reduce_mixed(&reduction, to, sources, operands, value, count);
    else
        pycoll_reduce(&reduction, to, pycoll_form_of(step->to), sources, operands,
                      pycoll_form_of(step->from), count);
    return count;
}

static bool ends_result(const pycoll_step *step, int at) {
    return step->action != PYCOLL_COMBINE || at + 1 == step->receives ||
           step->receive[at + 1].offset != step->receive[at].offset;
}

static size_t result_units(const pycoll_step *step) {
    size_t units = 0;
    for (int at = 0; at < step->receives; at++)
        units += ends_result(step, at) ? step->receive[at].count : 0;
    return units;
}

/* One thread's share of a step: a slice of all its results, laid end to end. */
void pycoll_slot_apply(const void *context, int share, int shares) {
    const pycoll_slot *slot = context;
    const pycoll_step *step = &slot->step;
    const pycoll_message *message = slot->exchange.receive;
    pycoll_layout layout = step->layout;
    result work = {slot, &layout, step->receive, message, 0};
    size_t begin = 0, end = SIZE_MAX, passed = 0;
    if (shares > 1)
        begin = pycoll_share_of(result_units(step), share, shares, &end);
    for (int at = 0; at < step->receives && begin < end; at++) {
        message += step->receive[at].peer != slot->plan.rank;
        work.operands++;
        if (!ends_result(step, at))
            continue;
        size_t stop = pycoll_min(end, passed + work.receive->count);
        while (begin < stop)
            begin += make_block(&work, begin - passed, stop - begin);
        passed += work.receive->count;
        work = (result){slot, &layout, &step->receive[at + 1], message, 0};
    }
}

size_t pycoll_slot_work_bytes(const pycoll_slot *slot) {
    const pycoll_step *step = &slot->step;
    size_t units = 0;
    for (int at = 0; at < step->receives; at++)
        units += step->receive[at].count;
    /* What the network has put in its place needs no copy. */
    bool has_work = step->action != PYCOLL_COPY || step->addressing == PYCOLL_SCATTERED ||
                    !slot->transport || slot->transport == slot->node || slot->runs_ahead;
    return has_work ? units * slot->operation->recipe.unit_bytes[step->from] : 0;
}

void pycoll_slot_copy_own(pycoll_slot *slot, const pycoll_workers *workers) {
    pycoll_step *step = &slot->step;
    int others = step->receives - 1;
    if (others < 0 || step->action != PYCOLL_COPY || step->receive->peer != slot->plan.rank)
        return;
    step->receives = 1;
    pycoll_workers_run(workers, pycoll_slot_apply, slot, pycoll_slot_work_bytes(slot));
    memmove(step->receive, step->receive + 1, (size_t)others * sizeof *step->receive);
    step->receives = others;
}
