/* Registration. */
#include "emulator.h"

#include <malloc.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

/* A STADD holds the index of its VCQ, a number that the VCQ uses once, and an offset. */
enum { INDEX_SHIFT = 52, NUMBER_SHIFT = 34, NUMBERS = 1 << (INDEX_SHIFT - NUMBER_SHIFT) };

/* This process's regions once more, for the checks that must not take the job's lock. */
typedef struct {
    char *begin, *end;
} span;

static span spans[TNIS * MOST_REGIONS];
static atomic_int span_count;
static pthread_mutex_t spans_lock = PTHREAD_MUTEX_INITIALIZER;

static span pages_of(span bytes) {
    uintptr_t page = (uintptr_t)sysconf(_SC_PAGESIZE);
    return (span){bytes.begin - (uintptr_t)bytes.begin % page,
                  bytes.end + -(uintptr_t)bytes.end % page};
}

static bool overlap(span one, span other) {
    return one.begin < other.end && other.begin < one.end;
}

static int advise(span pages, int advice) {
    return (int)syscall(SYS_madvise, pages.begin, pages.end - pages.begin, advice);
}

static void hide_from_children(span bytes) {
    pthread_mutex_lock(&spans_lock);
    spans[span_count] = bytes;
    span_count++;
    advise(pages_of(bytes), MADV_DONTFORK);
    pthread_mutex_unlock(&spans_lock);
}

static void show_to_children(span bytes) {
    pthread_mutex_lock(&spans_lock);
    int at = 0;
    while (spans[at].begin != bytes.begin || spans[at].end != bytes.end)
        at++;
    spans[at] = spans[--span_count];
    bool mapped = advise(pages_of(bytes), MADV_DOFORK) == 0;
    for (at = 0; at < span_count; at++)
        if (overlap(pages_of(spans[at]), pages_of(bytes)))
            advise(pages_of(spans[at]), MADV_DONTFORK);
    pthread_mutex_unlock(&spans_lock);
    if (!mapped)
        breach("freed-registered", "memory was unmapped before it was deregistered");
}

static void check_release(const char *call, char *memory, size_t bytes) {
    if (span_count == 0 || in_child)
        return;
    bool registered = false;
    pthread_mutex_lock(&spans_lock);
    for (int at = 0; at < span_count; at++)
        registered |= overlap(spans[at], (span){memory, memory + bytes});
    pthread_mutex_unlock(&spans_lock);
    if (registered)
        breach("freed-registered", "%s of %zu bytes that are still registered", call, bytes);
}

/* These two take effect when the emulator is preloaded or linked. */
void __libc_free(void *memory);

EXPORT void free(void *memory) {
    if (is_lent(memory))
        breach("caps-freed", "the library's capabilities were freed");
    if (memory && span_count > 0)
        check_release("free", memory, malloc_usable_size(memory));
    __libc_free(memory);
}

EXPORT int munmap(void *memory, size_t bytes) {
    check_release("munmap", memory, bytes);
    return (int)syscall(SYS_munmap, memory, bytes);
}

static void check_access(span bytes, bool read_only) {
    span pages = pages_of(bytes);
    if (msync(pages.begin, (size_t)(pages.end - pages.begin), MS_ASYNC) != 0)
        breach("bad-registration", "the memory is not mapped");
    /* The kernel refuses to read into a page that cannot be written. The byte stays as it is. */
    struct iovec first = {bytes.begin, 1}, last = {bytes.end - 1, 1};
    if (!read_only && (process_vm_readv(my_pid, &first, 1, &first, 1, 0) != 1 ||
                       process_vm_readv(my_pid, &last, 1, &last, 1, 0) != 1))
        breach("bad-registration", "unwritable memory was registered without READ_ONLY");
}

EXPORT int utofu_reg_mem(uintptr_t handle, void *memory, size_t bytes, unsigned long flags,
                         uint64_t *stadd) {
    int index = enter(__func__, handle);
    vcq *queue = &shared->vcq[index];
    if (flags & ~(unsigned long)READ_ONLY)
        breach("bad-flags", "utofu_reg_mem with the flags %#lx", flags);
    if (bytes == 0)
        breach("bad-registration", "0 bytes were registered");

    int place = queue->regions, live = 0;
    for (int at = queue->regions - 1; at >= 0; at--) {
        region *old = &queue->region[at];
        if (old->count && old->memory == memory && old->bytes == bytes && old->read_only == flags) {
            old->count++;
            *stadd = old->stadd;
            return leave(index, SUCCESS);
        }
        live += old->count > 0;
        place = old->count ? place : at;
    }
    if (live >= shortage("TAGS", MOST_REGIONS) || place == MOST_REGIONS ||
        (live > 0 && (long)draw(100) < mood.refused_percent))
        return leave(index, FULL);

    span whole = {memory, (char *)memory + bytes};
    check_access(whole, flags);
    hide_from_children(whole);
    *stadd = (uint64_t)index << INDEX_SHIFT | (++queue->stadds_made % NUMBERS) << NUMBER_SHIFT |
             (uintptr_t)memory % (64 << 10);
    queue->region[place] = (region){memory, bytes, *stadd, 1, flags};
    queue->regions += place == queue->regions;
    return leave(index, SUCCESS);
}

const region *resolve(int index, uint64_t stadd, size_t bytes, const char *side) {
    const vcq *queue = &shared->vcq[index];
    if (stadd >> INDEX_SHIFT != (uint64_t)index)
        breach("foreign-stadd", "the %s STADD %#lx is not from that VCQ", side, stadd);
    for (const region *at = queue->region; at < queue->region + queue->regions; at++) {
        if (at->count == 0 || at->stadd >> NUMBER_SHIFT != stadd >> NUMBER_SHIFT)
            continue;
        if (stadd < at->stadd || stadd + bytes > at->stadd + at->bytes)
            breach("out-of-range", "%zu bytes at offset %ld leave a %s region of %zu", bytes,
                   (long)(stadd - at->stadd), side, at->bytes);
        return at;
    }
    breach("stale-stadd", "the %s STADD %#lx is not registered", side, stadd);
}

EXPORT int utofu_dereg_mem(uintptr_t handle, uint64_t stadd, unsigned long flags) {
    int index = enter(__func__, handle);
    vcq *queue = &shared->vcq[index];
    if (flags)
        breach("bad-flags", "utofu_dereg_mem with the flags %#lx", flags);
    region *leaving = &queue->region[resolve(index, stadd, 0, "deregistered") - queue->region];
    if (leaving->stadd != stadd)
        breach("inner-stadd", "a STADD inside a region was deregistered");
    if (leaving->count == 1) {
        check_region_is_idle(index, leaving);
        show_to_children((span){leaving->memory, leaving->memory + leaving->bytes});
    }
    leaving->count--;
    while (queue->regions > 0 && queue->region[queue->regions - 1].count == 0)
        queue->regions--;
    return leave(index, SUCCESS);
}
