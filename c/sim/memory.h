/* All ranks live in one process, so long vectors cannot hold data. Their buffers are then *hollow*:
 * addresses that all ranks share and nobody reads or writes. The times are the same. */
#ifndef SIM_MEMORY_H
#define SIM_MEMORY_H

#include <stdbool.h>
#include <stddef.h>

/* Make buffers and scratch hollow from now on. No buffer is longer than `bytes`. */
void sim_make_hollow(size_t bytes);
bool sim_holds_data(void);

/* Calls are running, as opposed to the making of groups. */
void sim_set_timing(bool timing);

/* A rank has one buffer at a time, and any amount of scratch. sim_free() takes both. */
char *sim_buffer(size_t bytes);
void *sim_scratch(size_t bytes);
void sim_free(void *block);

/* Zeroed memory that the ranks of a node share, and whether an address is in such memory. */
void *sim_shared(size_t bytes);
bool sim_is_shared(const void *address);

/* How many of these bytes mean anything. Without data, that is only a message's header. */
size_t sim_live_bytes(const void *data, size_t bytes);

/* Copy those, in no time. */
void sim_move(void *to, const void *from, size_t bytes);

#endif
