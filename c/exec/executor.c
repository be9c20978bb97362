#include "exec/executor.h"

#include "exec/slot.h"
#include "support/platform.h"
#include "support/report.h"

enum {
    STEPS_PER_TURN = 64, /* that need no waiting, after which other slots and groups get a turn */
    NODE_LOOKS = 64,
    NETWORK_LOOKS = 32,
    LONG_STEP_BYTES = 8 << 10, /* after adding this much, more urgent messages may have arrived */
    SCRATCH_ALIGNMENT = 256
};

struct pycoll_executor {
    pycoll_workplace workplace;
    pycoll_link operations; /* that have not finished, in order */
    uint64_t started;
    int slots;  /* that have been made */
    int in_use; /* the most that any of `operations` has */
    pycoll_slot *slot[PYCOLL_MAX_SLOTS];

    /* Each slot has `stride` bytes of this. They only move while no operation runs. */
    char *scratch;
    size_t scratch_bytes, stride;
};

pycoll_executor *pycoll_executor_create(const pycoll_workplace *workplace) {
    pycoll_executor *executor = calloc(1, sizeof *executor);
    if (executor) {
        executor->workplace = *workplace;
        pycoll_link_init(&executor->operations);
    }
    return executor;
}

/* Swap the scratch space for one of `bytes`, or for none. */
static void replace_scratch(pycoll_executor *executor, size_t bytes) {
    pycoll_heap *heap = executor->workplace.heap;
    if (heap)
        heap->release(heap, executor->scratch, executor->scratch_bytes);
    else
        pycoll_scratch_free(executor->scratch);
    executor->scratch = bytes == 0 ? NULL
                        : heap     ? heap->allocate(heap, bytes)
                                   : pycoll_scratch_alloc(bytes);
    executor->scratch_bytes = executor->scratch ? bytes : 0;
}

void pycoll_executor_free(pycoll_executor *executor) {
    if (!executor)
        return;
    for (int index = 0; index < executor->slots; index++)
        free(executor->slot[index]);
    replace_scratch(executor, 0);
    free(executor);
}

/* ---- Starting ---- */

static int slots_of(const pycoll_recipe *recipe) {
    return recipe->schedule.lanes * recipe->schedule.window;
}

static int slots_in_all_banks(const pycoll_recipe *recipe) {
    return slots_of(recipe) * recipe->schedule.banks;
}

static bool runs_on(const pycoll_operation *operation, const pycoll_slot *slot) {
    return slot->index >= operation->first_slot &&
           slot->index < operation->first_slot + operation->slots;
}

bool pycoll_executor_has_room(const pycoll_executor *executor, const pycoll_recipe *recipe) {
    return pycoll_link_is_alone(&executor->operations) ||
           (pycoll_scratch_bytes(&recipe->scratch) <= executor->stride &&
            (size_t)slots_in_all_banks(recipe) * executor->stride <= executor->scratch_bytes);
}

static bool make_slots(pycoll_executor *executor, int slots) {
    const pycoll_workplace *workplace = &executor->workplace;
    for (; executor->slots < slots; executor->slots++) {
        int index = executor->slots;
        executor->slot[index] =
            pycoll_slot_create(index, workplace->first_channel + index, workplace->step_capacity);
        if (!executor->slot[index])
            return false;
    }
    return true;
}

/* Where it can, it leaves room for as many slots as any operation has had, so that the next fits.
 */
static bool divide_scratch(pycoll_executor *executor, int slots, size_t each_bytes) {
    if (executor->scratch && each_bytes <= executor->stride &&
        (size_t)executor->slots * executor->stride <= executor->scratch_bytes)
        return true;
    size_t bytes = (size_t)slots * each_bytes + SCRATCH_ALIGNMENT;
    if (bytes > executor->scratch_bytes)
        replace_scratch(executor, bytes);
    size_t share = executor->scratch_bytes / (size_t)executor->slots;
    share -= share % SCRATCH_ALIGNMENT;
    executor->stride = share > each_bytes ? share : each_bytes;
    return executor->scratch != NULL;
}

static void look_ahead(const pycoll_executor *executor, pycoll_slot *slot) {
    if (slot->exchange.is_expected)
        pycoll_slot_look_ahead(slot, executor->workplace.network,
                               executor->workplace.step_capacity);
}

static void begin(const pycoll_executor *executor, pycoll_slot *slot, pycoll_operation *operation) {
    pycoll_slot_begin(slot, operation, executor->scratch + (size_t)slot->index * executor->stride);
    look_ahead(executor, slot);
}

pycoll_status pycoll_executor_start(pycoll_executor *executor, pycoll_operation *operation) {
    int slots = slots_in_all_banks(&operation->recipe);
    bool alone = pycoll_link_is_alone(&executor->operations);
    if (!make_slots(executor, slots) ||
        (alone &&
         !divide_scratch(executor, slots, pycoll_scratch_bytes(&operation->recipe.scratch))))
        return pycoll_out_of_memory("a collective's scratch space");

    operation->slots = operation->unfinished = slots_of(&operation->recipe);
    operation->first_slot = operation->bank * operation->slots;
    operation->steps = 0;
    operation->next_in_script = 0;
    operation->serial = executor->started++;
    pycoll_link_append(&executor->operations, &operation->link);
    if (alone || slots > executor->in_use)
        executor->in_use = slots;
    for (int index = 0; index < slots; index++)
        if (executor->slot[index]->state == PYCOLL_IDLE &&
            runs_on(operation, executor->slot[index]))
            begin(executor, executor->slot[index], operation);
    return PYCOLL_OK;
}

/* ---- Running one slot ---- */

static void take_next_operation(pycoll_executor *executor, pycoll_slot *slot) {
    pycoll_operation *done = slot->operation;
    if (slot->node)
        slot->node->ops->finish(slot->node, slot->exchange.channel);
    slot->state = PYCOLL_IDLE;
    for (pycoll_link *link = done->link.next;
         link != &executor->operations && slot->state == PYCOLL_IDLE; link = link->next)
        if (runs_on(PYCOLL_ITEM(link, pycoll_operation, link), slot))
            begin(executor, slot, PYCOLL_ITEM(link, pycoll_operation, link));
    if (--done->unfinished == 0)
        pycoll_link_remove(&done->link);
}

static bool next_step(pycoll_slot *slot) {
    pycoll_operation *operation = slot->operation;
    return operation->script
               ? pycoll_script_read(operation->script, operation->next_in_script++, &slot->step)
               : pycoll_cursor_next(&slot->cursor, &slot->step);
}

/* While the workers add a long step, this thread can keep the other slots' messages moving. Not so
 * where ranks share a node: its rounds keep all threads busy copying. */
static bool may_hand_over(const pycoll_executor *executor) {
    return executor->in_use > 1 && !executor->workplace.node &&
           executor->workplace.workers->threads >= PYCOLL_LEAST_THREADS_TO_HAND_OVER;
}

static pycoll_status post_step(const pycoll_executor *executor, pycoll_slot *slot) {
    const pycoll_workplace *workplace = &executor->workplace;
    look_ahead(executor, slot);
    pycoll_slot_address(slot);
    slot->exchange.streams =
        slot->operation->recipe.streams && slot->plan.schedule->method == PYCOLL_BY_NODE;
    if (slot->step.within_node && workplace->node)
        slot->transport = slot->node = workplace->node;
    else
        slot->transport =
            slot->exchange.sends + slot->exchange.receives ? workplace->network : NULL;
    if (may_hand_over(executor) && pycoll_slot_awaits_shared_work(slot))
        pycoll_workers_alert(workplace->workers);
    slot->runs_ahead = slot->step.overlaps_next && next_step(slot);
    slot->state = slot->transport && !slot->runs_ahead ? PYCOLL_EXCHANGING : PYCOLL_ARRIVED;
    if (!slot->transport)
        return PYCOLL_OK;
    pycoll_status status = slot->transport->ops->post(slot->transport, &slot->exchange);
    /* A lone slot has nothing else to do while the node's other ranks catch up. */
    if (status == PYCOLL_OK && slot->transport == slot->node && slot->operation->slots == 1)
        pycoll_slot_copy_own(slot, workplace->workers);
    return status;
}

/* See whether a slot's wait is over. PYCOLL_PENDING if not. */
static pycoll_status check(pycoll_slot *slot) {
    pycoll_transport *transport = slot->transport;
    if (slot->state == PYCOLL_EXCHANGING) {
        pycoll_status status = transport->ops->test(transport, &slot->exchange);
        if (status == PYCOLL_OK)
            slot->state = slot->runs_ahead ? PYCOLL_RELEASING : PYCOLL_ARRIVED;
        return status;
    }
    pycoll_status status = transport->ops->release(transport, &slot->exchange);
    if (status != PYCOLL_OK)
        return status;
    if (slot->exchange.declined) {
        slot->operation->next_in_script = 0;
        pycoll_slot_fall_back(slot);
    }
    slot->state = PYCOLL_READY;
    return PYCOLL_OK;
}

/* How often a slot looks again for what it awaits, before it gives up its turn. */
typedef struct {
    int node, network;
} patience;

static pycoll_status check_eagerly(pycoll_slot *slot, int looks) {
    pycoll_status status = check(slot);
    for (; looks > 0 && status == PYCOLL_PENDING; looks--) {
        status = slot->transport->ops->progress(slot->transport);
        if (status == PYCOLL_OK)
            status = check(slot);
    }
    return status;
}

static bool waits(const pycoll_slot *slot) {
    return slot->state == PYCOLL_EXCHANGING || slot->state == PYCOLL_RELEASING;
}

static bool must_hold(const pycoll_executor *executor, const pycoll_slot *slot) {
    const pycoll_operation *operation = slot->operation;
    if (operation->slots == 1 || slot->plan.schedule->pacing == PYCOLL_UNPACED)
        return false;
    pycoll_hold hold = pycoll_cursor_hold(&slot->cursor);
    for (int index = hold.first_slot; index < hold.first_slot + hold.slots; index++) {
        const pycoll_slot *other = executor->slot[operation->first_slot + index];
        if (other->state != PYCOLL_IDLE &&
            (other->operation == operation ? pycoll_cursor_position(&other->cursor) < hold.until
                                           : other->operation->serial < operation->serial))
            return true;
    }
    return false;
}

static bool is_for_workers(const pycoll_executor *executor, const pycoll_slot *slot) {
    return slot->state == PYCOLL_ARRIVED && may_hand_over(executor) &&
           pycoll_slot_work_bytes(slot) >= PYCOLL_LEAST_SHARED_BYTES;
}

static void note_applied(pycoll_slot *slot) {
    slot->state = slot->runs_ahead  ? PYCOLL_EXCHANGING
                  : slot->transport ? PYCOLL_RELEASING
                                    : PYCOLL_READY;
}

/* PYCOLL_PENDING if that is left to the workers. */
static pycoll_status apply(const pycoll_executor *executor, pycoll_slot *slot) {
    if (slot->step.receives == 0 || slot->exchange.declined) {
        note_applied(slot);
        return PYCOLL_OK;
    }
    const pycoll_workers *workers = executor->workplace.workers;
    size_t bytes = pycoll_slot_work_bytes(slot);
    if (!is_for_workers(executor, slot)) {
        pycoll_workers_run(workers, pycoll_slot_apply, slot, bytes);
        note_applied(slot);
        return PYCOLL_OK;
    }
    if (pycoll_workers_have_room(workers)) {
        slot->state = PYCOLL_HANDED_OVER;
        slot->task = pycoll_workers_hand_over(workers, pycoll_slot_apply, slot, bytes);
    }
    return PYCOLL_PENDING;
}

/* Take steps until one has to wait. */
static pycoll_status run(pycoll_executor *executor, pycoll_slot *slot, patience most) {
    pycoll_status status = PYCOLL_OK;
    for (int steps = 0; status == PYCOLL_OK && slot->state != PYCOLL_IDLE;) {
        slot->operation->steps++;
        if (waits(slot)) {
            status = check_eagerly(slot, slot->transport == slot->node ? most.node : most.network);
        } else if (slot->state == PYCOLL_ARRIVED) {
            status = apply(executor, slot);
        } else if (steps++ == STEPS_PER_TURN) {
            break;
        } else if (slot->state == PYCOLL_HELD || next_step(slot)) {
            slot->state = PYCOLL_HELD;
            status = must_hold(executor, slot) ? PYCOLL_PENDING : post_step(executor, slot);
        } else {
            take_next_operation(executor, slot);
        }
    }
    return status == PYCOLL_PENDING ? PYCOLL_OK : status;
}

/* ---- Choosing among the slots ---- */

static pycoll_status check_all(const pycoll_executor *executor) {
    for (int index = 0; index < executor->in_use; index++) {
        pycoll_slot *slot = executor->slot[index];
        if (slot->state == PYCOLL_HANDED_OVER &&
            pycoll_workers_have_done(executor->workplace.workers, slot->task))
            note_applied(slot);
        pycoll_status status = waits(slot) ? check(slot) : PYCOLL_OK;
        if (status > PYCOLL_PENDING)
            return status;
    }
    return PYCOLL_OK;
}

static bool goes_before(const pycoll_slot *slot, const pycoll_slot *other) {
    if (slot->operation != other->operation)
        return slot->operation->serial < other->operation->serial;
    return pycoll_cursor_order(&slot->cursor) < pycoll_cursor_order(&other->cursor);
}

static bool can_move(const pycoll_executor *executor, const pycoll_slot *slot) {
    return slot->state == PYCOLL_READY || slot->state == PYCOLL_ARRIVED ||
           (slot->state == PYCOLL_HELD && !must_hold(executor, slot));
}

/* The workers are fed first, since that takes no time. */
static pycoll_slot *most_urgent(const pycoll_executor *executor) {
    pycoll_slot *own = NULL, *for_workers = NULL;
    for (int index = 0; index < executor->in_use; index++) {
        pycoll_slot *slot = executor->slot[index];
        if (!can_move(executor, slot))
            continue;
        pycoll_slot **urgent = is_for_workers(executor, slot) ? &for_workers : &own;
        if (!*urgent || goes_before(slot, *urgent))
            *urgent = slot;
    }
    return for_workers && pycoll_workers_have_room(executor->workplace.workers) ? for_workers : own;
}

static bool has_long_step(const pycoll_slot *slot) {
    return slot->state == PYCOLL_ARRIVED &&
           (slot->step.action == PYCOLL_COMBINE || slot->step.within_node) &&
           slot->exchange.receives > 0 && slot->exchange.receive->bytes >= LONG_STEP_BYTES;
}

static pycoll_status advance_by_urgency(pycoll_executor *executor, bool *moved) {
    pycoll_transport *network = executor->workplace.network;
    pycoll_status status = check_all(executor);
    for (int turn = 0; turn < executor->in_use && status == PYCOLL_OK; turn++) {
        pycoll_slot *slot = most_urgent(executor);
        if (!slot) {
            *moved |= turn == 0 && may_hand_over(executor) &&
                      pycoll_workers_assist(executor->workplace.workers);
            break;
        }
        bool looks_again = has_long_step(slot) || may_hand_over(executor);
        *moved = true;
        status = run(executor, slot, (patience){0});
        if (status == PYCOLL_OK && looks_again)
            status = network->ops->progress(network);
        if (status == PYCOLL_OK && looks_again)
            status = check_all(executor);
    }
    return status;
}

/* Ranks in step answer within a few looks, sooner than the engine could come round again. A look at
 * the network may be a system call, so only an idle caller repeats that. */
static pycoll_status advance_alone(pycoll_executor *executor, bool is_idle, bool *moved) {
    pycoll_slot *slot = executor->slot[0];
    pycoll_status status = waits(slot) ? check(slot) : PYCOLL_OK;
    if (status != PYCOLL_OK)
        return status == PYCOLL_PENDING ? PYCOLL_OK : status;
    *moved = true;
    patience looks = {NODE_LOOKS, is_idle ? NETWORK_LOOKS : 0};
    return run(executor, slot, *executor->workplace.core_is_shared ? (patience){0} : looks);
}

pycoll_status pycoll_executor_advance(pycoll_executor *executor, bool is_idle, bool *moved) {
    if (pycoll_link_is_alone(&executor->operations))
        return PYCOLL_OK;
    return executor->in_use == 1 ? advance_alone(executor, is_idle, moved)
                                 : advance_by_urgency(executor, moved);
}

/* ---- Trouble ---- */

int pycoll_executor_awaited(const pycoll_executor *executor, const pycoll_operation *operation,
                            int *peers, int most, bool *disagrees) {
    int count = 0;
    for (int index = 0; index < executor->slots; index++) {
        const pycoll_slot *slot = executor->slot[index];
        if (!waits(slot) || slot->operation != operation)
            continue;
        *disagrees |= slot->exchange.disagrees;
        count += slot->transport->ops->awaited(slot->transport, &slot->exchange, peers + count,
                                               most - count);
    }
    return count;
}

void pycoll_executor_abort(pycoll_executor *executor) {
    pycoll_workers_finish(executor->workplace.workers);
    for (int index = 0; index < executor->slots; index++) {
        pycoll_slot *slot = executor->slot[index];
        if (slot->state != PYCOLL_IDLE && slot->transport)
            slot->transport->ops->abort(slot->transport, &slot->exchange);
        slot->state = PYCOLL_IDLE;
    }
    pycoll_link_init(&executor->operations);
}
