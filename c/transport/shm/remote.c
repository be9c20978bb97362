#include "transport/shm/remote.h"

#include <errno.h>
#include <sys/uio.h>
#include <time.h>

/* Revoking outwaits a write that the kernel has begun, so that must be short. */
enum { MOST_WRITTEN_BYTES = 4 << 20, MOST_REVOKING_NAPS = 250, NAP_NS = 1000000 };

bool pycoll_remote_read(int32_t process, void *own, uint64_t theirs, size_t bytes) {
    for (size_t done = 0; done < bytes;) {
        struct iovec here = {(char *)own + done, bytes - done};
        /* NOLINTNEXTLINE(performance-no-int-to-ptr): it is an address in another process. */
        struct iovec there = {(void *)(uintptr_t)(theirs + done), bytes - done};
        ssize_t copied = process_vm_readv(process, &here, 1, &there, 1, 0);
        if (copied <= 0)
            return false;
        done += (size_t)copied;
    }
    return true;
}

/* The kernel checks the permission before the address. */
bool pycoll_remote_is_reachable(int32_t process) {
    char byte;
    return pycoll_remote_read(process, &byte, 0, 1) || errno == EFAULT;
}

bool pycoll_remote_write(int32_t process, pycoll_permit *permit, const void *own, uint64_t theirs,
                         size_t bytes) {
    ssize_t copied = 0;
    atomic_store(&permit->writing, true);
    for (size_t done = 0; done < bytes && copied >= 0; done += (size_t)copied) {
        struct iovec here = {(char *)own + done,
                             bytes - done < MOST_WRITTEN_BYTES ? bytes - done : MOST_WRITTEN_BYTES};
        atomic_store(&permit->address, theirs + done);
        atomic_store(&permit->bytes, here.iov_len);
        if (atomic_load(&permit->revoked))
            break;
        copied = process_vm_writev(process, &here, 1, (const struct iovec *)permit, 1, 0);
    }
    atomic_store(&permit->writing, false);
    return copied >= 0;
}

void pycoll_permit_revoke(pycoll_permit *permit) {
    atomic_store(&permit->revoked, true);
    atomic_store(&permit->bytes, 0);
    for (int naps = 0; naps < MOST_REVOKING_NAPS && atomic_load(&permit->writing); naps++)
        nanosleep(&(struct timespec){0, NAP_NS}, NULL);
}
