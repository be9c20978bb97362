/* Calls on one node whose ranks reach into each other's buffers, past the mailboxes.
 *
 *     allreduce   rank 0 [ A0 | B0 ]    Rank 0 adds the A of all the shared arrays and
 *                 rank 1 [ A1 | B1 ]    writes the sum over each. Rank 1 does so with B.
 *
 *     broadcast   root   [head|  tail  ]    Through the kernel (cross-memory attach), the
 *                          v      v         root writes each rank's head while that rank
 *                 other  [head|  tail  ]    reads its tail, so that all cores work alike.
 *
 * Parts of the other calls go through the kernel too, straight to their receivers. Each call takes
 * two rounds, one to publish the buffers and one to release them, and copies each byte once. */
#include "plan/cut.h"
#include "plan/direct.h"

/* These limits come from timing two ranks on x86. */
enum {
    /* A shorter copy costs less than waiting for its readers. */
    LEAST_SHARED_BYTES = 2 << 10,
    /* A system call costs as much as the copy of this much that it saves. */
    SYSTEM_CALL_BYTES = 16 << 10,
    /* The mailboxes are quicker for a shorter broadcast or part, and for a longer part of an
       allgather. */
    LEAST_BROADCAST_BYTES = 192 << 10,
    LEAST_PART_BYTES = 128 << 10,
    MOST_PART_BYTES = 1 << 20,
    /* Parts that come from memory and go to it are quicker through a pair buffer, which is emptied
       and refilled in one pass. The kernel's copy reads and writes a page at a time. */
    LEAST_RELAYED_BYTES = 8 << 20,
    /* With more readers, one copy into a mailbox serves them all, and they would queue in the
       kernel. */
    MOST_KERNEL_RANKS = 4
};

/* Parts of whole cache lines keep two ranks from writing to one. */
static pycoll_range part_of(const pycoll_phase *phase, int owner) {
    size_t line = PYCOLL_LINE_BYTES / pycoll_dtype_bytes(phase->plan->call.dtype);
    size_t count = phase->range.count;
    pycoll_range lines =
        pycoll_part((pycoll_range){0, pycoll_ceil_div(count, line)}, phase->row.length, owner);
    size_t begin = pycoll_min(lines.begin * line, count);
    return (pycoll_range){begin, pycoll_min(lines.count * line, count - begin)};
}

static void distribute_parts(const pycoll_phase *phase, size_t index, pycoll_step *step) {
    (void)index;
    pycoll_range own = part_of(phase, phase->row.position);
    for (int rank = 0; rank < phase->row.length; rank++) {
        if (rank == phase->row.position) {
            pycoll_step_copy(phase, step, own, 0);
            continue;
        }
        pycoll_step_send(phase, step, rank, own, 0);
        pycoll_step_receive(phase, step, rank, part_of(phase, rank), 0, false);
    }
}

static void distribute_from_root(const pycoll_phase *phase, size_t index, pycoll_step *step) {
    (void)index;
    int root = phase->plan->call.root;
    pycoll_range head = {0, phase->range.count / (size_t)phase->row.length};
    pycoll_range tail = {head.count, phase->range.count - head.count};

    if (phase->row.position != root) {
        pycoll_step_receive(phase, step, root, head, 0, false);
        pycoll_step_receive(phase, step, root, tail, 0, false);
        step->receive[0].pushed = true;
        return;
    }
    for (int rank = 0; rank < phase->row.length; rank++) {
        if (rank == root)
            continue;
        int first = step->sends;
        pycoll_step_send(phase, step, rank, head, 0);
        pycoll_step_send(phase, step, rank, tail, 0);
        step->send[first].pushed = true;
    }
}

static pycoll_phase *add_node_phase(pycoll_builder *builder,
                                    void (*distribute)(const pycoll_phase *, size_t,
                                                       pycoll_step *)) {
    pycoll_phase *phase = pycoll_add_phase(builder, distribute, builder->range);
    phase->row = pycoll_node_row(builder->plan);
    phase->zero_copy = true;
    return phase;
}

static void program(pycoll_builder *builder) {
    pycoll_collective collective = builder->plan->call.collective;
    if (collective == PYCOLL_ALLREDUCE) {
        pycoll_phase *phase = add_node_phase(builder, distribute_parts);
        pycoll_wire_reduction(builder, 0, builder->in, builder->out);
        pycoll_distribute_back(builder, 0, 1, builder->out);
        phase->returns_result = true;
    } else if (collective == PYCOLL_BROADCAST) {
        pycoll_wire(add_node_phase(builder, distribute_from_root), PYCOLL_COPY, builder->out,
                    builder->out);
    } else {
        pycoll_build_node_exchange(builder, builder->range.count)->zero_copy = true;
    }
}

/* What the busiest rank copies, with each system call counted as the bytes that it is worth. An
 * allreduce reads 1/p of p arrays and, as it returns its result in place, writes as much: one copy.
 */
static double copied_bytes(const pycoll_call *call, int ranks) {
    size_t bytes = pycoll_call_bytes(call);
    if (call->collective == PYCOLL_ALLREDUCE)
        return (double)bytes;
    if (call->collective == PYCOLL_BROADCAST)
        return (double)bytes * (ranks - 1) / ranks + SYSTEM_CALL_BYTES;
    return (double)bytes * ranks + (ranks - 1.0) * SYSTEM_CALL_BYTES;
}

static void cut(const pycoll_setup *setup, const pycoll_call *call, pycoll_schedule *schedule) {
    const pycoll_machine *machine = &setup->machine;
    pycoll_cut_whole(pycoll_units(call), schedule);
    schedule->seconds = 2 * machine->node_latency_s +
                        copied_bytes(call, setup->embedding->ranks) / machine->node_bytes_per_s;
}

static bool applies(const pycoll_setup *setup, const pycoll_call *call, pycoll_reach reach) {
    int ranks = setup->embedding->ranks;
    size_t bytes = pycoll_call_bytes(call);
    if (setup->embedding->nodes > 1 || ranks == 1 || call->root < 0)
        return false;
    if (reach == PYCOLL_SHARED_ARRAYS)
        return call->collective == PYCOLL_ALLREDUCE && bytes >= LEAST_SHARED_BYTES;
    if (ranks > MOST_KERNEL_RANKS || pycoll_call_reduces(call))
        return false;
    if (call->collective == PYCOLL_BROADCAST)
        return bytes >= LEAST_BROADCAST_BYTES;
    if (call->collective == PYCOLL_ALLTOALL && ranks == 2 && bytes >= LEAST_RELAYED_BYTES)
        return false;
    return bytes >= LEAST_PART_BYTES &&
           (bytes <= MOST_PART_BYTES || call->collective != PYCOLL_ALLGATHER);
}

const pycoll_method_entry pycoll_by_zero_copy = {
    .name = "node (zero copy)",
    .applies_with_reach = applies,
    .program = program,
    .cut = cut,
};
