#include "transport/segment.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static void *map(int descriptor, size_t bytes) {
    void *segment = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    return segment == MAP_FAILED ? NULL : segment;
}

static void close_keeping_errno(int descriptor) {
    int error = errno;
    close(descriptor);
    errno = error;
}

void *pycoll_segment_create(size_t bytes, pycoll_ticket *ticket) {
    *ticket = (pycoll_ticket){.descriptor = -1};
    int descriptor = open("/dev/shm", O_TMPFILE | O_RDWR | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (descriptor < 0)
        return NULL;

    /* Reserving the pages now turns a full /dev/shm into an error here, not a SIGBUS later. */
    do
        errno = posix_fallocate(descriptor, 0, (off_t)bytes);
    while (errno == EINTR);
    struct stat file;
    void *segment = errno == 0 && fstat(descriptor, &file) == 0 ? map(descriptor, bytes) : NULL;
    if (segment)
        *ticket = (pycoll_ticket){getpid(), descriptor, file.st_dev, file.st_ino};
    else
        close_keeping_errno(descriptor);
    return segment;
}

void *pycoll_segment_attach(size_t bytes, const pycoll_ticket *ticket) {
    char path[64];
    struct stat file;
    (void)snprintf(path, sizeof path, "/proc/%d/fd/%d", ticket->process, ticket->descriptor);
    if (stat(path, &file) != 0)
        return NULL;
    /* In another container, that path belongs to some other process. */
    if (file.st_dev != ticket->device || file.st_ino != ticket->inode ||
        (size_t)file.st_size != bytes) {
        errno = ESRCH;
        return NULL;
    }
    int descriptor = open(path, O_RDWR | O_CLOEXEC);
    if (descriptor < 0)
        return NULL;
    void *segment = map(descriptor, bytes);
    close_keeping_errno(descriptor);
    return segment;
}

void pycoll_ticket_close(const pycoll_ticket *ticket) {
    if (ticket->descriptor >= 0)
        close(ticket->descriptor);
}

void pycoll_segment_unmap(void *segment, size_t bytes) {
    if (segment)
        munmap(segment, bytes);
}

void pycoll_segment_discard(void *segment, size_t bytes) {
    size_t page_bytes = (size_t)sysconf(_SC_PAGESIZE);
    if (bytes > page_bytes)
        madvise((char *)segment + page_bytes, bytes - page_bytes, MADV_REMOVE);
}
