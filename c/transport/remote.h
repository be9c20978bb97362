/* Copying straight between the private memories of two processes, where the kernel allows it. */
#ifndef PYCOLL_REMOTE_H
#define PYCOLL_REMOTE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

bool pycoll_remote_is_reachable(int32_t process);

/* Copy `bytes` from `own` to `theirs` if `writes`, else the other way. False with errno set. */
bool pycoll_remote_copy(int32_t process, void *own, uint64_t theirs, size_t bytes, bool writes);

#endif
