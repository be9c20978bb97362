/* Puts and their notices.
 *
 * Posting poisons the target. Some polls later the Put's last lines land, later still the others,
 * and its notices follow once those of earlier Puts between the same two VCQs are out. Its
 * completion in the TCQ is independent of all that. */
#include "emulator.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

enum { POISON = 0xfb, MOST_FLOWS = 256 };

typedef struct {
    const char *source; /* NULL for a piggyback */
    char *copy;
    uint64_t stadd;
    size_t bytes;
    void *cookie;
    int delay;
    bool wants_notice, held_back;
} command;

typedef struct {
    int rank, tni, hops;
    size_t puts, bytes;
} flow;

/* The part of a VCQ that only its owner sees. */
typedef struct {
    command toq[MOST_TOQ_ENTRIES];
    unsigned posted, completed;
    char *copies[MOST_PUTS]; /* of completed commands whose Puts may not have landed */
    int copy_count;
    bool was_busy;
    int failed_peer; /* plus 1 */
    flow flow[MOST_FLOWS];
    int flows;
} sender;

static sender *senders[MOST_VCQS];

static sender *sender_of(int index) {
    if (!senders[index])
        senders[index] = calloc(1, sizeof(sender));
    return senders[index];
}

/* Most things are prompt and a few very late, so that they are overtaken. */
static int draw_delay(void) {
    return (int)draw(draw(8) ? 3 : 24);
}

/* ---- Landing ---- */

static bool move(bool writes, int index, char *there, char *here, size_t bytes) {
    struct iovec local = {here, bytes}, remote = {there, bytes};
    pid_t pid = shared->vcq[index].pid;
    return (writes ? process_vm_writev : process_vm_readv)(pid, &local, 1, &remote, 1, 0) ==
           (ssize_t)bytes;
}

static char *workspace(void) {
    static char bytes[LONGEST_PUT + LINE];
    return bytes;
}

static void land(put *moving, size_t begin, size_t end) {
    char *bytes = workspace();
    size_t count = end - begin;
    moving->lost = moving->lost || !move(false, moving->to, moving->target + begin, bytes, count);
    if (moving->lost || count == 0)
        return;
    bool poisoned = bytes[0] == (char)POISON && memcmp(bytes, bytes + 1, count - 1) == 0;
    if (!poisoned && !(moving->flags & STRONG_ORDER))
        breach("target-written", "rank %d wrote to memory that awaited a Put",
               shared->vcq[moving->to].rank);
    moving->lost = !move(false, moving->from, moving->copy + begin, bytes, count) ||
                   !move(true, moving->to, moving->target + begin, bytes, count);
}

static void notify(int index, notice news) {
    vcq *queue = &shared->vcq[index];
    if (queue->mrq_written - queue->mrq_read == MRQ_ENTRIES)
        breach("mrq-overflow", "rank %d left %d notices unread", queue->rank, MRQ_ENTRIES);
    queue->mrq[queue->mrq_written % MRQ_ENTRIES] = news;
    queue->mrq_written++;
}

static void announce(const put *done) {
    notice news = {SUCCESS,     REMOTE_PUT,  done->from, id_of(done->from),
                   done->edata, done->stadd, done->bytes};
    if (!done->lost && done->flags & REMOTE_NOTICE)
        notify(done->to, news);
    news = (notice){done->lost ? MRQ_PEER : SUCCESS,
                    LOCAL_PUT,
                    done->to,
                    id_of(done->to),
                    done->edata,
                    done->stadd,
                    0};
    news.stadd += done->bytes;
    if (done->lost || done->flags & LOCAL_NOTICE || mood.unrequested)
        notify(done->from, news);
}

static bool follows_one_before(const put *later, stage least) {
    for (const put *earlier = shared->put; earlier < later; earlier++)
        if (earlier->from == later->from && earlier->to_id == later->to_id &&
            earlier->stage < least)
            return true;
    return false;
}

static void advance(put *moving) {
    bool strong = moving->flags & STRONG_ORDER;
    if (moving->delay < 0 || (moving->delay > 0 && moving->delay--))
        return;
    if (moving->stage == WAITING && !(strong && follows_one_before(moving, LANDED))) {
        land(moving, strong ? 0 : moving->first_part, strong ? moving->first_part : moving->bytes);
        moving->stage = PARTLY_LANDED;
        moving->delay = moving->first_part ? draw_delay() : 0;
    }
    if (moving->stage == PARTLY_LANDED && moving->delay == 0) {
        land(moving, strong ? moving->first_part : 0, strong ? moving->bytes : moving->first_part);
        moving->stage = LANDED;
    }
    if (moving->stage == LANDED && !follows_one_before(moving, ANNOUNCED)) {
        announce(moving);
        moving->stage = ANNOUNCED;
    }
}

static void advance_puts(int index) {
    if (shared->vcq[index].puts == 0)
        return;
    for (put *at = shared->put; at < shared->put + shared->puts; at++)
        if (at->from == index || at->to == index)
            advance(at);
    int kept = 0;
    for (const put *at = shared->put; at < shared->put + shared->puts; at++) {
        if (at->stage != ANNOUNCED) {
            shared->put[kept++] = *at;
        } else {
            shared->vcq[at->from].puts--;
            shared->vcq[at->to].puts--;
        }
    }
    shared->puts = kept;
}

/* ---- Posting ---- */

static bool overlap(uint64_t one, size_t one_bytes, uint64_t other, size_t other_bytes) {
    return one < other + other_bytes && other < one + one_bytes;
}

static void check_races(const put *new) {
    const vcq *receiver = &shared->vcq[new->to];
    for (const put *old = shared->put; old < shared->put + shared->puts; old++) {
        bool ordered =
            new->flags & STRONG_ORDER && old->from == new->from && old->to_id == new->to_id;
        if (shared->vcq[old->to].pid == receiver->pid && old->stage < LANDED && !ordered &&
            overlap((uintptr_t)old->target, old->padded_bytes, (uintptr_t)new->target,
                    new->padded_bytes))
            breach("unordered-puts", "two Puts to the same bytes of rank %d are under way",
                   receiver->rank);
    }
    for (unsigned at = receiver->mrq_read; at != receiver->mrq_written; at++) {
        const notice *unread = &receiver->mrq[at % MRQ_ENTRIES];
        if (unread->type == REMOTE_PUT &&
            overlap(unread->stadd, unread->bytes, new->stadd, new->padded_bytes))
            breach("slot-refilled", "a Put overwrites one that rank %d has yet to hear of",
                   receiver->rank);
    }
}

static void count_sender(pid_t *seen, int *count, int from, int to) {
    pid_t pid = shared->vcq[from].pid;
    for (int at = 0; at < *count; at++)
        if (seen[at] == pid)
            return;
    if (same_node(from, to))
        return;
    if (*count == MOST_SENDERS)
        breach("many-senders", "more than %d ranks send into the node of rank %d at once",
               MOST_SENDERS, shared->vcq[to].rank);
    seen[(*count)++] = pid;
}

/* A sender counts until its notice has been read, since the network may be that slow. */
static void check_senders(const put *new) {
    pid_t seen[MOST_SENDERS];
    int count = 0;
    count_sender(seen, &count, new->from, new->to);
    for (const put *old = shared->put; old < shared->put + shared->puts; old++)
        if (same_node(old->to, new->to))
            count_sender(seen, &count, old->from, new->to);
    for (int index = 0; index < shared->vcqs; index++) {
        const vcq *queue = &shared->vcq[index];
        for (unsigned at = queue->mrq_read; same_node(index, new->to) && at != queue->mrq_written;
             at++)
            if (queue->mrq[at % MRQ_ENTRIES].type == REMOTE_PUT)
                count_sender(seen, &count, queue->mrq[at % MRQ_ENTRIES].peer, new->to);
    }
}

static void count_flow(sender *own, const put *new) {
    const vcq *receiver = &shared->vcq[new->to];
    int hops = hops_to(new->from, new->to_id);
    if (hops > setting("MOST_HOPS", hops))
        breach("many-hops", "the route to rank %d takes %d hops", receiver->rank, hops);
    flow *at = own->flow;
    while (at < own->flow + own->flows &&
           (at->rank != receiver->rank || at->tni != receiver->tni || at->hops != hops))
        at++;
    if (at == own->flow + MOST_FLOWS)
        breach("setup", "a VCQ has more than %d flows", MOST_FLOWS);
    own->flows += at == own->flow + own->flows;
    *at = (flow){receiver->rank, receiver->tni, hops, at->puts + 1, at->bytes + new->bytes};
}

static void check_put(const put *new, bool piggyback) {
    unsigned long known = STRONG_ORDER | REMOTE_NOTICE | CACHE_INJECTION | DELAY_START |
                          TCQ_NOTICE | LOCAL_NOTICE | (piggyback ? PADDING : 0);
    if (new->flags & ~known)
        breach("bad-flags", "a Put with the flags %#lx", new->flags);
    if (new->bytes > (piggyback ? LONGEST_PIGGYBACK : LONGEST_PUT))
        breach("too-long", "a %s of %zu bytes", piggyback ? "piggyback" : "Put", new->bytes);
    if (new->edata > 255)
        breach("wide-edata", "edata is %lu", new->edata);
    if (new->to < 0)
        breach("bad-peer", "a Put to a VCQ that is freed or not yet created");
    if (sender_of(new->from)->failed_peer == new->to + 1)
        breach("error-ignored", "a Put to rank %d, which an error had reported as gone",
               shared->vcq[new->to].rank);
}

static void start_held_back(int index) {
    for (put *at = shared->put; at < shared->put + shared->puts; at++)
        if (at->from == index && at->delay < 0)
            at->delay = 0;
    for (int at = 0; at < MOST_TOQ_ENTRIES; at++)
        senders[index]->toq[at].held_back = false;
}

static int post(put new, const void *piggyback, uint64_t source_stadd, void *cookie) {
    sender *own = sender_of(new.from);
    new.to = find_by_id(new.to_id);
    check_put(&new, piggyback);
    const char *source = piggyback;
    if (!piggyback) {
        const region *holder = resolve(new.from, source_stadd, new.bytes, "local");
        source = holder->memory + (source_stadd - holder->stadd);
    }
    new.padded_bytes = new.bytes + (new.flags & PADDING ? -(new.stadd + new.bytes) % LINE : 0);
    const region *target = resolve(new.to, new.stadd, new.padded_bytes, "remote");
    if (target->read_only)
        breach("read-only-target", "a Put into a READ_ONLY region");
    new.target = target->memory + (new.stadd - target->stadd);

    own->was_busy = own->posted - own->completed >= mood.toq_entries || shared->puts == MOST_PUTS;
    if (own->was_busy)
        return BUSY;
    check_races(&new);
    check_senders(&new);
    count_flow(own, &new);

    new.copy = memcpy(malloc(new.bytes + 1), source, new.bytes);
    size_t lines = new.bytes ? (new.stadd % LINE + new.bytes - 1) / LINE : 0;
    new.first_part = lines ? (1 + draw(lines)) * LINE - new.stadd % LINE : 0;
    new.lost = !move(true, new.to, new.target, memset(workspace(), POISON, new.padded_bytes),
                     new.padded_bytes);
    bool held_back = new.flags & DELAY_START;
    new.delay = held_back ? -1 : draw_delay();
    if (!held_back)
        start_held_back(new.from);
    shared->put[shared->puts++] = new;
    shared->vcq[new.from].puts++;
    shared->vcq[new.to].puts++;
    own->toq[own->posted++ % MOST_TOQ_ENTRIES] = (command){
        piggyback ? NULL : source, new.copy, source_stadd, new.bytes, cookie, draw_delay(),
        new.flags & TCQ_NOTICE,    held_back};
    return SUCCESS;
}

EXPORT int utofu_put(uintptr_t handle, uint64_t peer, uint64_t source, uint64_t target,
                     size_t bytes, uint64_t edata, unsigned long flags, void *cookie) {
    int index = enter(__func__, handle);
    put new = {index,          .to_id = peer,  .stadd = target,
               .edata = edata, .flags = flags, .bytes = bytes};
    return leave(index, post(new, NULL, source, cookie));
}

EXPORT int utofu_put_piggyback(uintptr_t handle, uint64_t peer, void *source, uint64_t target,
                               size_t bytes, uint64_t edata, unsigned long flags, void *cookie) {
    int index = enter(__func__, handle);
    put new = {index,          .to_id = peer,  .stadd = target,
               .edata = edata, .flags = flags, .bytes = bytes};
    return leave(index, post(new, source, 0, cookie));
}

/* ---- Polling ---- */

static bool is_under_way(int index, const char *copy) {
    for (const put *at = shared->put; at < shared->put + shared->puts; at++)
        if (at->from == index && at->copy == copy)
            return true;
    return false;
}

static void free_copies(int index) {
    sender *own = senders[index];
    for (int at = own->copy_count - 1; at >= 0; at--) {
        if (!is_under_way(index, own->copies[at])) {
            free(own->copies[at]);
            own->copies[at] = own->copies[--own->copy_count];
        }
    }
}

/* From here on the source may change. */
static void release_source(command *done) {
    if (done->source && memcmp(done->source, done->copy, done->bytes) != 0)
        breach("source-changed", "a source changed before its completion was polled");
    done->source = NULL;
}

/* A local notice frees a source too. The commands of a VCQ are read in order. */
static void release_announced_sources(int index) {
    sender *own = sender_of(index);
    for (unsigned at = own->completed; at != own->posted; at++)
        if (!is_under_way(index, own->toq[at % MOST_TOQ_ENTRIES].copy))
            release_source(&own->toq[at % MOST_TOQ_ENTRIES]);
}

static int enter_poll(const char *call, uintptr_t handle, unsigned long flags) {
    int index = enter(call, handle);
    if (flags)
        breach("bad-flags", "%s with the flags %#lx", call, flags);
    advance_puts(index);
    return index;
}

EXPORT int utofu_poll_tcq(uintptr_t handle, unsigned long flags, void **cookie) {
    int index = enter_poll(__func__, handle, flags);
    sender *own = sender_of(index);
    while (own->completed != own->posted) {
        command *next = &own->toq[own->completed % MOST_TOQ_ENTRIES];
        if (next->held_back || next->delay-- > 0)
            break;
        release_source(next);
        free_copies(index);
        own->copies[own->copy_count++] = next->copy;
        own->completed++;
        if (next->wants_notice) {
            *cookie = next->cookie;
            return leave(index, SUCCESS);
        }
    }
    return leave(index, NOT_FOUND);
}

EXPORT int utofu_poll_mrq(uintptr_t handle, unsigned long flags, uint64_t out[8]) {
    /* Idle ranks poll all the time, and must not keep the lock from the busy ones. */
    check_life(__func__);
    int index = find_by_id(~handle);
    vcq *queue = &shared->vcq[index < 0 ? 0 : index];
    if (index >= 0 && !flags && queue->flags & THREAD_SAFE && queue->rank == my_rank &&
        queue->puts == 0 && queue->mrq_read == queue->mrq_written)
        return NOT_FOUND;

    enter_poll(__func__, handle, flags);
    if (queue->mrq_read == queue->mrq_written)
        return leave(index, NOT_FOUND);
    notice news = queue->mrq[queue->mrq_read++ % MRQ_ENTRIES];
    for (int word = 0; word < 8; word++)
        out[word] = draw(UINT64_MAX);
    *(uint8_t *)out = (uint8_t)news.type;
    out[1] = news.peer_id;
    out[2] = news.edata;
    out[5] = news.stadd + news.bytes;
    if (news.type == LOCAL_PUT && queue->mrq_read == queue->mrq_written)
        release_announced_sources(index);
    if (news.result != SUCCESS)
        sender_of(index)->failed_peer = news.peer + 1;
    return leave(index, news.result);
}

/* ---- Leaving ---- */

void check_region_is_idle(int index, const region *leaving) {
    const sender *own = sender_of(index);
    for (unsigned at = own->completed; at != own->posted; at++) {
        const command *next = &own->toq[at % MOST_TOQ_ENTRIES];
        if (next->source && overlap(next->stadd, next->bytes, leaving->stadd, leaving->bytes))
            breach("deregistered-in-use", "a source was deregistered before its completion");
    }
    for (const put *at = shared->put; at < shared->put + shared->puts; at++)
        if (at->to == index && at->stage < LANDED && kill(shared->vcq[at->from].pid, 0) == 0 &&
            overlap(at->stadd, at->bytes, leaving->stadd, leaving->bytes))
            breach("deregistered-in-use", "a target was deregistered with a Put under way");
}

static void write_counters(const vcq *queue, const sender *own) {
    for (const flow *at = own->flow; at < own->flow + own->flows; at++) {
        char line[200];
        (void)snprintf(line, sizeof line,
                       "{\"rank\": %d, \"tni\": %d, \"peer\": %d, \"peer_tni\": %d, \"hops\": %d, "
                       "\"puts\": %zu, \"bytes\": %zu}",
                       queue->rank, queue->tni, at->rank, at->tni, at->hops, at->puts, at->bytes);
        append_line("counters", line);
    }
}

void retire_puts(int index) {
    const vcq *queue = &shared->vcq[index];
    sender *own = sender_of(index);
    if (own->was_busy)
        breach("busy-dropped", "a Put that found the queue BUSY was never tried again");
    if (own->completed != own->posted && own->toq[(own->posted - 1) % MOST_TOQ_ENTRIES].held_back)
        breach("never-started", "nothing started a Put with DELAY_START");
    if (own->completed != own->posted || queue->mrq_read != queue->mrq_written)
        breach("never-polled", "a VCQ was freed with its %s unread",
               own->completed != own->posted ? "TCQ" : "MRQ");
    if (queue->puts > 0)
        breach("freed-in-use", "a VCQ was freed with a Put under way");
    write_counters(queue, own);
    free_copies(index);
    free(own);
    senders[index] = NULL;
}
