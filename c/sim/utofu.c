/* The uTofu library of a simulated rank, so that the real transport runs. It replaces library.c.
 *
 * A Put costs its sender's core half of `put_s`, and its notice costs the receiver's the other
 * half. A STADD is the address itself. */
#include "transport/utofu/library.h"

#include "sim/links.h"
#include "sim/memory.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { INTERFACES = PYCOLL_TOFU_INTERFACES, PIGGYBACK_BYTES = 32, NOT_SUPPORTED = -8 };

/* The sender's reading of its own notices, as a part of `put_s`: on Fugaku, short Puts stream at
 * one for each 0.29 us, of which the call takes 0.23. */
static const double COMPLETION_SHARE = 0.06 / 0.46;

typedef struct put put;

typedef struct entry {
    put *of;
    struct entry *next;
} entry;

typedef struct {
    entry *first, *last;
} notices;

typedef struct region {
    uint64_t start, end;
    struct region *next;
} region;

typedef struct {
    const sim_rank *rank;
    int interface;
    notices tcq, mrq;
    region *regions;
} vcq;

struct put {
    sim_transfer transfer;
    vcq *from, *to;
    uint64_t target, edata;
    const void *source;
    void *cookie;
    entry left, landed, acknowledged;
    sim_event acknowledgement;
    int unread;  /* notices */
    char data[]; /* its live bytes, read once it has left */
};

/* NOLINTBEGIN(performance-no-int-to-ptr): handles, ids and STADDs are addresses. */

static void announce(const vcq *queue, notices *list, entry *news, put *of) {
    *news = (entry){of, NULL};
    *(list->first ? &list->last->next : &list->first) = news;
    list->last = news;
    sim_notify(queue->rank->main, 0);
}

static entry *take(notices *list) {
    entry *first = list->first;
    if (first)
        list->first = first->next;
    return first;
}

static void has_been_read(put *done) {
    if (--done->unread == 0)
        free(done);
}

static void check_registered(const vcq *queue, uint64_t stadd, size_t bytes) {
    for (const region *at = queue->regions; at; at = at->next)
        if (at->start <= stadd && stadd + bytes <= at->end)
            return;
    sim_fail("a Put used memory that rank %d has not registered.", queue->rank->number);
}

static void acknowledge(void *context) {
    put *own = context;
    announce(own->from, &own->from->mrq, &own->acknowledged, own);
}

static void arrive(void *context) {
    put *own = context;
    check_registered(own->to, own->target, own->transfer.bytes);
    sim_move((void *)own->target, own->data, sim_live_bytes(own->source, own->transfer.bytes));
    announce(own->to, &own->to->mrq, &own->landed, own);
    own->acknowledgement = (sim_event){.fire = acknowledge, .context = own};
    sim_after(&own->acknowledgement, own->transfer.latency_s);
}

static void leave(void *context) {
    put *own = context;
    if (own->source != own->data) {
        check_registered(own->from, (uintptr_t)own->source, own->transfer.bytes);
        sim_move(own->data, own->source, sim_live_bytes(own->source, own->transfer.bytes));
    }
    announce(own->from, &own->from->tcq, &own->left, own);
}

static int post(uintptr_t handle, uint64_t peer_id, const void *source, bool is_piggyback,
                uint64_t target, size_t bytes, uint64_t edata, void *cookie) {
    const pycoll_machine *costs = &sim_job.costs;
    vcq *from = (vcq *)handle, *to = (vcq *)peer_id;
    sim_spend(costs->put_s / 2);
    put *own = sim_resize(NULL, 1, sizeof *own + sim_live_bytes(source, bytes));
    *own = (put){.transfer = {.from = from->rank,
                              .to = to->rank,
                              .from_interface = from->interface,
                              .to_interface = to->interface,
                              .is_put = true,
                              .bytes = bytes,
                              .latency_s = sim_latency_s(from->rank->node, to->rank->node,
                                                         costs->put_latency_s - costs->put_s),
                              .arrival = {.fire = arrive, .context = own},
                              .sent = leave},
                 .from = from,
                 .to = to,
                 .target = target,
                 .edata = edata,
                 .source = source,
                 .cookie = cookie,
                 .unread = 3};
    if (is_piggyback)
        own->source = memcpy(own->data, source, bytes);
    sim_transfer_start(&own->transfer);
    return PYCOLL_UTOFU_SUCCESS;
}

/* The transport asks for all three notices, so the flags say nothing. */
static int put_registered(uintptr_t handle, uint64_t peer_id, uint64_t source, uint64_t target,
                          size_t bytes, uint64_t edata, unsigned long flags, void *cookie) {
    (void)flags;
    return post(handle, peer_id, (const void *)source, false, target, bytes, edata, cookie);
}

static int put_piggyback(uintptr_t handle, uint64_t peer_id, void *source, uint64_t target,
                         size_t bytes, uint64_t edata, unsigned long flags, void *cookie) {
    (void)flags;
    return post(handle, peer_id, source, true, target, bytes, edata, cookie);
}

static int poll_tcq(uintptr_t handle, unsigned long flags, void **cookie) {
    (void)flags;
    entry *news = take(&((vcq *)handle)->tcq);
    if (!news)
        return PYCOLL_UTOFU_NOT_FOUND;
    *cookie = news->of->cookie;
    has_been_read(news->of);
    return PYCOLL_UTOFU_SUCCESS;
}

static int poll_mrq(uintptr_t handle, unsigned long flags, pycoll_utofu_notice *notice) {
    (void)flags;
    entry *news = take(&((vcq *)handle)->mrq);
    if (!news)
        return PYCOLL_UTOFU_NOT_FOUND;
    put *done = news->of;
    bool is_remote = news == &done->landed;
    *notice =
        (pycoll_utofu_notice){.type = is_remote ? PYCOLL_UTOFU_REMOTE_PUT : PYCOLL_UTOFU_LOCAL_PUT,
                              .edata = done->edata,
                              .remote_end = done->target + done->transfer.bytes};
    has_been_read(done);
    sim_spend(sim_job.costs.put_s * (is_remote ? 0.5 : COMPLETION_SHARE));
    return PYCOLL_UTOFU_SUCCESS;
}

static int free_vcq(uintptr_t handle) {
    free((vcq *)handle);
    return PYCOLL_UTOFU_SUCCESS;
}

/* The two calls share `register_s`. */
static int reg_mem(uintptr_t handle, void *memory, size_t bytes, unsigned long flags,
                   uint64_t *stadd) {
    (void)flags;
    vcq *queue = (vcq *)handle;
    region *made = sim_new(1, sizeof *made);
    sim_spend(sim_job.costs.register_s / 2);
    *stadd = (uintptr_t)memory;
    *made = (region){*stadd, *stadd + bytes, queue->regions};
    queue->regions = made;
    return PYCOLL_UTOFU_SUCCESS;
}

static int dereg_mem(uintptr_t handle, uint64_t stadd, unsigned long flags) {
    (void)flags;
    /* Of those that start alike, the shortest goes, since the STADD does not say which is meant. */
    region **found = NULL;
    for (region **at = &((vcq *)handle)->regions; *at; at = &(*at)->next)
        if ((*at)->start == stadd && (!found || (*at)->end < (*found)->end))
            found = at;
    if (!found)
        sim_fail("a rank released memory that it had not registered.");
    region *released = *found;
    *found = released->next;
    free(released);
    sim_spend(sim_job.costs.register_s / 2);
    return PYCOLL_UTOFU_SUCCESS;
}

/* NOLINTEND(performance-no-int-to-ptr) */

/* A node on a switch has one interface. */
static int get_onesided_tnis(uint16_t **tnis, size_t *count) {
    *count = sim_job.network->axes ? INTERFACES : 1;
    *tnis = sim_new(*count, sizeof **tnis);
    for (size_t at = 0; at < *count; at++)
        (*tnis)[at] = (uint16_t)at;
    return PYCOLL_UTOFU_SUCCESS;
}

static int query_onesided_caps(uint16_t tni, pycoll_utofu_caps **caps) {
    static pycoll_utofu_caps fugaku = {
        .put_bytes = (1 << 24) - 1, .piggyback_bytes = PIGGYBACK_BYTES, .edata_bytes = 1};
    (void)tni;
    *caps = &fugaku;
    return PYCOLL_UTOFU_SUCCESS;
}

static int create_vcq(uint16_t tni, unsigned long flags, uintptr_t *handle) {
    (void)flags;
    vcq *made = sim_new(1, sizeof *made);
    *made = (vcq){.rank = sim_own_rank(), .interface = tni};
    *handle = (uintptr_t)made;
    return PYCOLL_UTOFU_SUCCESS;
}

static int query_vcq_id(uintptr_t handle, uint64_t *id) {
    *id = handle;
    return PYCOLL_UTOFU_SUCCESS;
}

/* links.c chooses the routes. */
/* NOLINTBEGIN(readability-non-const-parameter) */
static int query_vcq_info(uint64_t id, uint8_t *coordinates, uint16_t *tni, uint16_t *cq,
                          uint16_t *extra) {
    (void)id, (void)coordinates, (void)tni, (void)cq, (void)extra;
    return NOT_SUPPORTED;
}

static int set_vcq_id_path(uint64_t *id, uint8_t *route) {
    (void)id, (void)route;
    return NOT_SUPPORTED;
}
/* NOLINTEND(readability-non-const-parameter) */

pycoll_status pycoll_utofu_load(pycoll_utofu_library *library) {
    *library =
        (pycoll_utofu_library){get_onesided_tnis, query_onesided_caps, create_vcq,      free_vcq,
                               query_vcq_id,      query_vcq_info,      set_vcq_id_path, reg_mem,
                               dereg_mem,         put_registered,      put_piggyback,   poll_tcq,
                               poll_mrq};
    return PYCOLL_OK;
}

/* Mapped as shared, they count against no limit on private memory until they are touched. */
void *pycoll_pages_alloc(size_t bytes) {
    void *pages = mmap(NULL, bytes, PROT_READ | PROT_WRITE,
                       MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return pages == MAP_FAILED ? NULL : pages;
}

void pycoll_pages_free(void *pages, size_t bytes) {
    if (pages)
        munmap(pages, bytes);
}
