/* Copying straight between the private memories of two processes, where the kernel allows it.
 * Both return false with errno set. */
#ifndef PYCOLL_REMOTE_H
#define PYCOLL_REMOTE_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

bool pycoll_remote_is_reachable(int32_t process);

bool pycoll_remote_read(int32_t process, void *own, uint64_t theirs, size_t bytes);

/* A process's leave for one other at a time to write into it. It lies in shared memory.
 *
 * A writer may be stopped at any instruction, for hours, so checking a flag first would not do. The
 * kernel itself reads the target from here, as a struct iovec, and revoking empties that. */
typedef struct {
    _Atomic uintptr_t address;
    _Atomic size_t bytes;
    atomic_int writing, revoked;
} pycoll_permit;

/* Succeeds without writing all if the permit is revoked. */
bool pycoll_remote_write(int32_t process, pycoll_permit *permit, const void *own, uint64_t theirs,
                         size_t bytes);

/* For good. Once this returns, nothing more is written. */
void pycoll_permit_revoke(pycoll_permit *permit);

#endif
