/* Shared memory that never has a name, so that not even a killed job leaves anything behind. */
#ifndef PYCOLL_SEGMENT_H
#define PYCOLL_SEGMENT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* How another process of this host reaches a segment, until its maker closes the ticket. */
typedef struct {
    int32_t process, descriptor;
    uint64_t device, inode;
} pycoll_ticket;

/* Both return a zeroed mapping with all its pages reserved, or NULL with errno set. */
void *pycoll_segment_create(size_t bytes, pycoll_ticket *ticket);
void *pycoll_segment_attach(size_t bytes, const pycoll_ticket *ticket);

void pycoll_ticket_close(const pycoll_ticket *ticket);
void pycoll_segment_unmap(void *segment, size_t bytes);

/* Give back the pages after the first, even while other processes have them mapped. */
void pycoll_segment_discard(void *segment, size_t bytes);

#endif
