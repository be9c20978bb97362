/* All text that the library produces: the last error of each thread, and the log. */
#ifndef PYCOLL_REPORT_H
#define PYCOLL_REPORT_H

#include "pycoll.h"

#define PYCOLL_PRINTF(string, first) __attribute__((format(printf, string, first)))

enum { PYCOLL_TEXT_BYTES = 2048 };

/* Text built in pieces. What does not fit is cut off. */
typedef struct {
    size_t length;
    char chars[PYCOLL_TEXT_BYTES];
} pycoll_text;

void pycoll_append(pycoll_text *text, const char *format, ...) PYCOLL_PRINTF(2, 3);

/* Set what pycoll_last_error() returns. The arguments may include the previous error. */
void pycoll_set_error(const char *format, ...) PYCOLL_PRINTF(1, 2);

enum { PYCOLL_MOST_CULPRITS = 64 };

/* The ranks at fault in a failure, ascending. */
typedef struct {
    int count;
    int rank[PYCOLL_MOST_CULPRITS];
} pycoll_culprits;

/* One or two ranks, in any order. */
pycoll_culprits pycoll_blame(int rank, int other);

/* Set what pycoll_last_ranks() returns. Setting an error empties it. */
void pycoll_set_culprits(const pycoll_culprits *culprits);

/* Set the error and yield `status`. A macro, so that analysers see which status that is. */
#define pycoll_fail(status, ...) (pycoll_set_error(__VA_ARGS__), (status))

#define pycoll_out_of_memory(what)                                                                 \
    pycoll_fail(PYCOLL_ERR_MEMORY, "out of memory for %s. Free some memory on this rank.", what)

/* Write "pycoll: " and one message to standard error. */
void pycoll_log(const char *format, ...) PYCOLL_PRINTF(1, 2);

#endif
