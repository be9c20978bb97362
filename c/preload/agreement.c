#include "preload/agreement.h"

#include "support/platform.h"
#include "support/report.h"
#include "support/units.h"

#include <math.h>
#include <sched.h>

enum { DEFAULT_MIN_BYTES = 64 << 10 };

const char *pycoll_preload_variable(const char *name) {
    const char *text = getenv(name);
    return text && text[strspn(text, " \t\r")] ? text : NULL;
}

/* Making the group reports a timeout that is malformed. */
static double read_timeout_s(void) {
    const char *text = pycoll_preload_variable("PYCOLL_TIMEOUT");
    double seconds = text ? pycoll_read_seconds(text, strlen(text)) : 0;
    return seconds > 0 ? seconds : INFINITY;
}

/* A non-blocking collective can time out. It also never matches the blocking one of a rank that, in
 * a wrong program, has passed the same call to MPI. */
pycoll_status pycoll_preload_agree(MPI_Comm comm, int64_t *words, int count, MPI_Op op) {
    size_t bytes = (size_t)count * sizeof *words;
    int64_t *reduced = malloc(bytes);
    if (!reduced)
        return pycoll_out_of_memory("an agreement among the ranks");
    memcpy(reduced, words, bytes);

    double timeout_s = read_timeout_s(), start_s = pycoll_now();
    MPI_Request request;
    int code = PMPI_Iallreduce(MPI_IN_PLACE, reduced, count, MPI_INT64_T, op, comm, &request);
    int done = 0;
    while (code == MPI_SUCCESS && pycoll_now() - start_s <= timeout_s) {
        code = PMPI_Test(&request, &done, MPI_STATUS_IGNORE);
        if (done)
            break;
        sched_yield();
    }
    /* NOLINTBEGIN(clang-analyzer-unix.Malloc): MPI may still write to an unfinished request's. */
    if (code != MPI_SUCCESS)
        return pycoll_fail(PYCOLL_ERR_MPI, "MPI_Iallreduce failed while ranks compared settings.");
    if (!done)
        return pycoll_fail(PYCOLL_ERR_TIMEOUT,
                           "some rank has not joined a collective within %g s. Check that all "
                           "ranks make the same call with the same size, or raise PYCOLL_TIMEOUT.",
                           timeout_s);
    /* NOLINTEND(clang-analyzer-unix.Malloc) */
    memcpy(words, reduced, bytes);
    free(reduced);
    return PYCOLL_OK;
}

/* PYCOLL_KINDS_OF_SUM if the text names none. */
static int read_sums(const char *text) {
    int sums = PYCOLL_ACCURATE;
    while (text && sums < PYCOLL_KINDS_OF_SUM && !pycoll_is_word(text, pycoll_sums_name(sums)))
        sums++;
    return sums;
}

/* MPI's own sums are no stand-in for those that the user has asked for, so a doubt is an error. */
static pycoll_status check_sums(const char *text, int least, int most) {
    if (read_sums(text) == PYCOLL_KINDS_OF_SUM)
        return pycoll_fail(PYCOLL_ERR_ARGUMENT,
                           "PYCOLL_SUMS is '%s'. Use accurate, narrow or reproducible.", text);
    if (most == PYCOLL_KINDS_OF_SUM)
        return pycoll_fail(PYCOLL_ERR_PEER, "PYCOLL_SUMS is wrong on another rank, which says so.");
    if (least != most)
        return pycoll_fail(PYCOLL_ERR_MISMATCH,
                           "ranks disagree on PYCOLL_SUMS: it is %s on some and %s on others. Give "
                           "every rank the same variables.",
                           pycoll_sums_name(least), pycoll_sums_name(most));
    return PYCOLL_OK;
}

/* A variable may not reach every rank, and ranks that decided differently would hang. */
pycoll_status pycoll_preload_agree_on_policy(MPI_Comm comm, pycoll_policy *policy) {
    enum { MIN_BYTES, UNREADABLE_ON, SUMS, NEGATED_SUMS, WORDS };
    const char *sums = pycoll_preload_variable("PYCOLL_SUMS");
    const char *text = pycoll_preload_variable("PYCOLL_PRELOAD_MIN_BYTES");
    double min_bytes = text ? pycoll_read_bytes(text, strlen(text)) : DEFAULT_MIN_BYTES;
    bool readable = min_bytes >= 0;
    int rank = 0;
    PMPI_Comm_rank(comm, &rank);

    int64_t most[WORDS] = {[MIN_BYTES] = readable ? (int64_t)min_bytes : 0,
                           [UNREADABLE_ON] = readable ? -1 : rank,
                           [SUMS] = read_sums(sums),
                           [NEGATED_SUMS] = -read_sums(sums)};
    pycoll_status status = pycoll_preload_agree(comm, most, WORDS, MPI_MAX);
    if (status != PYCOLL_OK)
        return status;
    if (!readable)
        return pycoll_fail(
            PYCOLL_ERR_ARGUMENT,
            "PYCOLL_PRELOAD_MIN_BYTES is \"%s\". Write a size such as 0, 4k or 1MiB.", text);
    if (most[UNREADABLE_ON] >= 0)
        return pycoll_fail(PYCOLL_ERR_PEER,
                           "PYCOLL_PRELOAD_MIN_BYTES is not a size on rank %d, which says so.",
                           (int)most[UNREADABLE_ON]);
    status = check_sums(sums, (int)-most[NEGATED_SUMS], (int)most[SUMS]);
    if (status == PYCOLL_OK)
        *policy = (pycoll_policy){(uint64_t)most[MIN_BYTES], (pycoll_sums)most[SUMS]};
    return status;
}
