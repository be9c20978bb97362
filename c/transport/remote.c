#include "transport/remote.h"

#include <errno.h>
#include <sys/uio.h>

bool pycoll_remote_copy(int32_t process, void *own, uint64_t theirs, size_t bytes, bool writes) {
    for (size_t done = 0; done < bytes;) {
        struct iovec here = {(char *)own + done, bytes - done};
        /* NOLINTNEXTLINE(performance-no-int-to-ptr): it is an address in another process. */
        struct iovec there = {(void *)(uintptr_t)(theirs + done), bytes - done};
        ssize_t copied = writes ? process_vm_writev(process, &here, 1, &there, 1, 0)
                                : process_vm_readv(process, &here, 1, &there, 1, 0);
        if (copied <= 0)
            return false;
        done += (size_t)copied;
    }
    return true;
}

/* The kernel checks the permission before the address. */
bool pycoll_remote_is_reachable(int32_t process) {
    char byte;
    return pycoll_remote_copy(process, &byte, 0, 1, false) || errno == EFAULT;
}
