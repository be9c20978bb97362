#include "transport/shm/segment.h"

#include "support/hash.h"
#include "support/report.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* The cache line before the data. */
typedef struct {
    uint64_t token;
    atomic_bool discarded;
} header;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pycoll_link mapped = {&mapped, &mapped};

static char *base_of(const pycoll_segment *segment) {
    return segment->data - PYCOLL_CACHE_LINE;
}

static size_t mapped_bytes(size_t bytes) {
    return PYCOLL_CACHE_LINE + bytes;
}

static char *private_copy(const char *pages, size_t bytes) {
    char *copy = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (copy != MAP_FAILED)
        return memcpy(copy, pages, bytes);
    pycoll_log("out of memory for a private copy of %zu shared bytes, which stay shared.", bytes);
    return NULL;
}

static void move_over(char *copy, char *pages, size_t bytes) {
    if (copy)
        mremap(copy, bytes, bytes, MREMAP_MAYMOVE | MREMAP_FIXED, pages);
}

/* The parent copies, because it may change an array as soon as the fork returns. */
static void before_fork(void) {
    pthread_mutex_lock(&lock);
    for (pycoll_link *link = mapped.next; link != &mapped; link = link->next) {
        pycoll_segment *segment = PYCOLL_ITEM(link, pycoll_segment, link);
        segment->child_copy = segment->inherited && !atomic_load(segment->discarded)
                                  ? private_copy(base_of(segment), mapped_bytes(segment->bytes))
                                  : NULL;
    }
}

static void after_fork_in_parent(void) {
    for (pycoll_link *link = mapped.next; link != &mapped; link = link->next) {
        pycoll_segment *segment = PYCOLL_ITEM(link, pycoll_segment, link);
        if (segment->child_copy)
            munmap(segment->child_copy, mapped_bytes(segment->bytes));
    }
    pthread_mutex_unlock(&lock);
}

static void after_fork_in_child(void) {
    for (pycoll_link *link = mapped.next; link != &mapped; link = link->next) {
        pycoll_segment *segment = PYCOLL_ITEM(link, pycoll_segment, link);
        move_over(segment->child_copy, base_of(segment), mapped_bytes(segment->bytes));
    }
    pycoll_link_init(&mapped);
    pthread_mutex_unlock(&lock);
}

static void watch_forks(void) {
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}

static pycoll_segment *map(int descriptor, size_t bytes, uint64_t token, bool inherited) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    pycoll_segment *segment = malloc(sizeof *segment);
    if (!segment)
        return NULL;
    char *base = mmap(NULL, mapped_bytes(bytes), PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    if (base == MAP_FAILED) {
        free(segment);
        return NULL;
    }
    if (!inherited)
        madvise(base, mapped_bytes(bytes), MADV_DONTFORK);
    *segment = (pycoll_segment){base + PYCOLL_CACHE_LINE, bytes,      &((header *)base)->discarded,
                                .token = token,           .users = 1, .inherited = inherited};
    pthread_mutex_lock(&lock);
    pycoll_link_append(&mapped, &segment->link);
    pthread_mutex_unlock(&lock);
    return segment;
}

static void close_keeping_errno(int descriptor) {
    int error = errno;
    close(descriptor);
    errno = error;
}

pycoll_segment *pycoll_segment_create(size_t bytes, bool inherited, pycoll_segment_handle *handle) {
    *handle = (pycoll_segment_handle){.descriptor = -1};
    int descriptor = open("/dev/shm", O_TMPFILE | O_RDWR | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (descriptor < 0)
        return NULL;

    /* Reserving the pages now turns a full /dev/shm into an error here, not a SIGBUS later. */
    do
        errno = posix_fallocate(descriptor, 0, (off_t)mapped_bytes(bytes));
    while (errno == EINTR);
    uint64_t token = pycoll_random_id();
    pycoll_segment *segment = errno == 0 ? map(descriptor, bytes, token, inherited) : NULL;
    if (!segment) {
        close_keeping_errno(descriptor);
        return NULL;
    }
    ((header *)base_of(segment))->token = token;
    *handle = (pycoll_segment_handle){getpid(), descriptor, token};
    return segment;
}

static pycoll_segment *find_mapped(uint64_t token) {
    pycoll_segment *found = NULL;
    pthread_mutex_lock(&lock);
    for (pycoll_link *link = mapped.previous; link != &mapped && !found; link = link->previous)
        if (PYCOLL_ITEM(link, pycoll_segment, link)->token == token)
            found = PYCOLL_ITEM(link, pycoll_segment, link);
    if (found)
        found->users++;
    pthread_mutex_unlock(&lock);
    return found;
}

pycoll_segment *pycoll_segment_attach(size_t bytes, const pycoll_segment_handle *handle) {
    pycoll_segment *segment = handle->process == getpid() ? find_mapped(handle->token) : NULL;
    if (segment)
        return segment;

    /* In another container, this path belongs to some other process, perhaps a twin of the maker.
     */
    char path[64];
    struct stat file;
    uint64_t token = 0;
    (void)snprintf(path, sizeof path, "/proc/%d/fd/%d", handle->process, handle->descriptor);
    if (stat(path, &file) != 0)
        return NULL;
    errno = ESRCH;
    if (!S_ISREG(file.st_mode) || (size_t)file.st_size != mapped_bytes(bytes))
        return NULL;
    int descriptor = open(path, O_RDWR | O_CLOEXEC);
    if (descriptor < 0)
        return NULL;
    if (pread(descriptor, &token, sizeof token, 0) == sizeof token && token == handle->token)
        segment = map(descriptor, bytes, token, false);
    else
        errno = ESRCH;
    close_keeping_errno(descriptor);
    return segment;
}

void pycoll_segment_close_handle(const pycoll_segment_handle *handle) {
    if (handle->descriptor >= 0)
        close(handle->descriptor);
}

void pycoll_segment_unmap(pycoll_segment *segment) {
    if (!segment)
        return;
    pthread_mutex_lock(&lock);
    if (--segment->users == 0) {
        pycoll_link_remove(&segment->link);
        munmap(base_of(segment), mapped_bytes(segment->bytes));
        free(segment);
    }
    pthread_mutex_unlock(&lock);
}

void pycoll_segment_discard(pycoll_segment *segment) {
    size_t page_bytes = (size_t)sysconf(_SC_PAGESIZE), bytes = mapped_bytes(segment->bytes);
    if (bytes > page_bytes) /* the first holds the header */
        madvise(base_of(segment) + page_bytes, bytes - page_bytes, MADV_REMOVE);
    atomic_store(segment->discarded, true);
}

void pycoll_segment_unshare(char *data, size_t bytes) {
    size_t before = (uintptr_t)data % (size_t)sysconf(_SC_PAGESIZE);
    move_over(private_copy(data - before, before + bytes), data - before, before + bytes);
}
