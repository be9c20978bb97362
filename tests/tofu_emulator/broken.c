/* A tiny transport that sends one message between two VCQs, and can be broken on purpose.
 *
 *     broken [FAULT]
 *
 * With no fault it keeps every rule. It stands in for MPI too, so it needs no launcher. */
#include "emulator.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

int utofu_get_onesided_tnis(uint16_t **, size_t *);
int utofu_query_onesided_caps(uint16_t, unsigned long **);
int utofu_create_vcq(uint16_t, unsigned long, uintptr_t *);
int utofu_free_vcq(uintptr_t);
int utofu_query_vcq_id(uintptr_t, uint64_t *);
int utofu_set_vcq_id_path(uint64_t *, const uint8_t *);
int utofu_reg_mem(uintptr_t, void *, size_t, unsigned long, uint64_t *);
int utofu_dereg_mem(uintptr_t, uint64_t, unsigned long);
int utofu_put(uintptr_t, uint64_t, uint64_t, uint64_t, size_t, uint64_t, unsigned long, void *);
int utofu_put_piggyback(uintptr_t, uint64_t, void *, uint64_t, size_t, uint64_t, unsigned long,
                        void *);
int utofu_poll_tcq(uintptr_t, unsigned long, void **);
int utofu_poll_mrq(uintptr_t, unsigned long, uint64_t *);

enum { BYTES = 4096, NOTICES = TCQ_NOTICE | LOCAL_NOTICE | REMOTE_NOTICE };

typedef struct {
    uintptr_t vcq;
    uint64_t id, stadd;
    char *memory;
} end;

static const char *fault = "";
static int initialized, finalized;
static end from, to;

int PMPI_Initialized(int *flag) {
    *flag = initialized;
    return 0;
}

int PMPI_Finalized(int *flag) {
    *flag = finalized;
    return 0;
}

static bool has(const char *name) {
    return strcmp(fault, name) == 0;
}

static end open_end(uint16_t tni, unsigned long memory_flags) {
    end made = {.memory = calloc(BYTES, 1)};
    unsigned long flags = has("plain-vcq-in-two-threads") ? 0 : THREAD_SAFE;
    utofu_create_vcq(tni, has("exclusive-session") ? EXCLUSIVE | SESSION_MODE : flags, &made.vcq);
    if (has("call-in-child") && fork() > 0)
        wait(NULL);
    utofu_query_vcq_id(made.vcq, &made.id);
    utofu_reg_mem(made.vcq, made.memory, has("no-bytes") ? 0 : BYTES, memory_flags, &made.stadd);
    return made;
}

static void close_end(end own) {
    if (has("free-first"))
        free(own.memory);
    if (!has("no-deregistering"))
        utofu_dereg_mem(own.vcq, own.stadd + has("deregister-inside"), 0);
    if (has("deregister-twice"))
        utofu_dereg_mem(own.vcq, own.stadd, 0);
    if (!has("keep-vcq"))
        utofu_free_vcq(own.vcq);
    if (has("free-vcq-twice"))
        utofu_free_vcq(own.vcq);
}

static int put_at(size_t offset, size_t bytes, unsigned long flags) {
    return utofu_put(from.vcq, to.id, has("other-vcqs-stadd") ? to.stadd : from.stadd,
                     to.stadd + offset, bytes, has("edata-256") ? 256 : 255, flags, NULL);
}

static int await_notice(end own) {
    uint64_t notice[8];
    int result;
    while ((result = utofu_poll_mrq(own.vcq, 0, notice)) == NOT_FOUND)
        ;
    return result;
}

static void await_completion(void) {
    void *cookie;
    while (utofu_poll_tcq(from.vcq, 0, &cookie) == NOT_FOUND)
        ;
}

static void *poll_for_ever(void *unused) {
    for (void *cookie;;)
        utofu_poll_tcq(from.vcq, 0, &cookie);
    return unused;
}

static void misuse_the_library(void) {
    uint16_t *tnis;
    unsigned long *caps;
    size_t count;
    uint64_t stadd;
    pthread_t thread;
    utofu_get_onesided_tnis(&tnis, &count);
    utofu_query_onesided_caps(tnis[count - 1] + has("seventh-tni"), &caps);
    *caps += has("write-caps");
    free(has("free-caps") ? (void *)caps : tnis);
    if (has("set-variable"))
        setenv("UTOFU_SWAP_PROTECT", "1", 1);
    if (has("plain-vcq-in-two-threads") && pthread_create(&thread, NULL, poll_for_ever, NULL) == 0)
        poll_for_ever(NULL);
    if (has("route-outside"))
        utofu_set_vcq_id_path(&to.id, (uint8_t[]){0, 3, 0});
    if (has("detour"))
        utofu_set_vcq_id_path(&to.id, (uint8_t[]){1, 1, 1});

    char *page = mmap(NULL, BYTES, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (has("register-unmapped"))
        munmap(page, BYTES);
    utofu_reg_mem(from.vcq, page, BYTES, has("register-unwritable") ? 0 : READ_ONLY, &stadd);
    if (has("unmap-first"))
        munmap(page, BYTES);
    utofu_dereg_mem(from.vcq, stadd, 0);
}

static void post(void) {
    if (has("peer-freed"))
        close_end(to);
    if (has("long-piggyback"))
        utofu_put_piggyback(from.vcq, to.id, from.memory, to.stadd, 33, 0, NOTICES, NULL);
    put_at(has("one-byte-over"), has("put-16-mib") ? 1 << 24 : BYTES,
           NOTICES | (has("padded-put") ? PADDING : 0) | (has("delay-start") ? DELAY_START : 0));
    if (has("same-bytes-twice"))
        put_at(0, 1, NOTICES);
}

static void send_message(void) {
    memset(from.memory, 7, BYTES);
    post();
    from.memory[9] += has("reuse-source-early");
    if (has("write-to-target"))
        to.memory[9] = 1;
    if (has("deregister-source-early") || has("delay-start"))
        has("delay-start") ? utofu_free_vcq(from.vcq) : utofu_dereg_mem(from.vcq, from.stadd, 0);
    if (has("deregister-target-early"))
        utofu_dereg_mem(to.vcq, to.stadd, 0);
    if (has("free-target-vcq-early"))
        utofu_free_vcq(to.vcq);
    if (has("read-early") && to.memory[0] != 7)
        exit(3);

    await_completion();
    await_notice(from);
    if (has("no-credits"))
        put_at(0, BYTES, NOTICES);
    if (!has("leave-notice"))
        await_notice(to);
    if (memcmp(from.memory, to.memory, BYTES) != 0)
        exit(3);
}

static void flood(void) {
    for (size_t offset = 0; has("never-poll-mrq") && offset < BYTES; offset++) {
        put_at(offset, 1, TCQ_NOTICE | REMOTE_NOTICE);
        await_completion();
    }
    for (size_t offset = 0; has("drop-when-busy"); offset++)
        if (put_at(offset, 1, NOTICES) == BUSY)
            utofu_free_vcq(from.vcq);
}

/* Start another rank, which gets or gives `*shared_end`, and wait until it has done its part. */
static pid_t start_rank(int rank, end *shared_end, bool sends) {
    char text[16];
    int status;
    pid_t child = fork();
    if (child > 0) {
        waitpid(child, &status, WUNTRACED);
        return WIFSTOPPED(status) ? child : 0;
    }
    (void)snprintf(text, sizeof text, "%d", rank);
    setenv("PMIX_RANK", text, 1);
    from = open_end(0, 0);
    to = *(sends ? shared_end : &from);
    *shared_end = to;
    if (sends)
        put_at((size_t)rank, 1, NOTICES);
    kill(getpid(), SIGSTOP);
    _exit(0);
}

static void involve_other_ranks(void) {
    end *target =
        mmap(NULL, sizeof *target, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pid_t ranks[MOST_SENDERS + 2] = {0};
    int count = has("33-senders") ? MOST_SENDERS + 2 : has("32-senders") ? MOST_SENDERS + 1 : 1;
    for (int rank = 0; rank < count; rank++)
        ranks[rank] = start_rank(rank + 1, target, rank > 0);
    for (int rank = 0; rank < count; rank++)
        if (ranks[rank] > 0 && kill(ranks[rank], SIGKILL) == 0)
            waitpid(ranks[rank], NULL, 0);
    if (has("ignore-error")) {
        from = open_end(0, 0);
        to = *target;
        put_at(0, 1, NOTICES);
        if (await_notice(from) == MRQ_PEER)
            put_at(1, 1, NOTICES);
    }
}

int main(int argc, char **argv) {
    fault = argc > 1 ? argv[1] : "";
    initialized = !has("before-init");
    if (has("32-senders") || has("33-senders") || has("ignore-error")) {
        involve_other_ranks();
        return 0;
    }
    from = open_end(0, READ_ONLY);
    to = open_end(1, has("read-only-target") ? READ_ONLY : 0);
    misuse_the_library();
    send_message();
    flood();
    finalized = has("after-finalize");
    close_end(from);
    close_end(to);
    finalized = 1;
    return 0;
}
