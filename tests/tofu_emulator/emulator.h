/* A strict emulator of the uTofu calls that pycoll uses, between the processes of one host.
 *
 * It ends the process at the first breach of Fujitsu's guide, and from a seed does the worst that
 * the guide allows. docs/utofu.md lists its variables and its checks. It shares no definition with
 * the transport, so that a wrong constant there cannot pass for a right one.
 *
 * All state lies in one file that the job's processes map, under one lock. There is no thread: a
 * Put moves on whenever either of its ends polls. */
#ifndef TOFU_EMULATOR_H
#define TOFU_EMULATOR_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#define EXPORT __attribute__((visibility("default")))

enum {
    SUCCESS = 0,
    NOT_FOUND = -1,
    BUSY = -4,
    FULL = -6,
    NOT_AVAILABLE = -7,
    MRQ_PEER = -193,
};

enum { THREAD_SAFE = 1, EXCLUSIVE = 2, SESSION_MODE = 4, READ_ONLY = 1 };

enum {
    STRONG_ORDER = 1 << 0,
    REMOTE_NOTICE = 1 << 2,
    PADDING = 1 << 3,
    CACHE_INJECTION = 1 << 5,
    DELAY_START = 1 << 8,
    TCQ_NOTICE = 1 << 14,
    LOCAL_NOTICE = 1 << 15
};

enum { LOCAL_PUT, REMOTE_PUT };

enum {
    AXES = 6,
    TNIS = 6,
    LINE = 256,
    LONGEST_PUT = (1 << 24) - 1,
    LONGEST_PIGGYBACK = 32,
    MRQ_ENTRIES = 2048,
    MOST_SENDERS = 32,
    /* The emulator's own limits. */
    MOST_VCQS = 1024,
    MOST_REGIONS = 512,
    MOST_PUTS = 4096,
    MOST_TOQ_ENTRIES = 64
};

typedef struct {
    char *memory;
    size_t bytes;
    uint64_t stadd;
    int count; /* of registrations; 0 if the entry is free */
    bool read_only;
} region;

typedef struct {
    int result, type, peer; /* `peer` is an index of a VCQ */
    uint64_t peer_id, edata, stadd;
    size_t bytes;
} notice;

typedef struct {
    pid_t pid; /* 0 if the entry is free */
    int rank, tni;
    uint8_t coordinates[AXES];
    unsigned generation;
    unsigned long flags;
    int regions; /* entries in use lie below this */
    region region[MOST_REGIONS];
    uint64_t stadds_made;
    atomic_int puts; /* under way, to or from here */
    atomic_uint mrq_written, mrq_read;
    notice mrq[MRQ_ENTRIES];
} vcq;

typedef enum { WAITING, PARTLY_LANDED, LANDED, ANNOUNCED } stage;

typedef struct {
    int from, to; /* indices of VCQs */
    uint64_t to_id, stadd, edata;
    unsigned long flags;
    char *copy;   /* of the source as it was at posting, in the sender's process */
    char *target; /* in the receiver's */
    size_t bytes;
    size_t padded_bytes; /* what it overwrites */
    size_t first_part;   /* the bytes from here on land before those below */
    int delay;           /* the polls until its next stage */
    stage stage;
    bool lost;
} put;

typedef struct {
    pthread_mutex_t lock;
    bool ready;
    int vcqs; /* entries in use lie below this */
    int puts; /* in the order of posting */
    put put[MOST_PUTS];
    vcq vcq[MOST_VCQS];
} machine;

/* ---- machine.c ---- */

extern machine *shared;
extern int my_rank;
extern pid_t my_pid;
extern bool in_child;

/* What the seed and the settings have made of this process's library. */
extern struct mood {
    unsigned toq_entries;
    bool unrequested; /* notices come that no Put asked for */
    long refused_percent;
} mood;

/* Report a breach of the rule `name`, and end the process. */
_Noreturn void breach(const char *name, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Every call starts here. */
void check_life(const char *call);
void check_variables(void);

/* TOFU_EMULATOR_<name>. A `shortage` applies only on TOFU_EMULATOR_SHORT_RANK, if that is set. */
long setting(const char *name, long otherwise);
long shortage(const char *name, long otherwise);

void lock(void);
void unlock(void);
uint64_t draw(uint64_t choices);
void append_line(const char *file, const char *line);

/* Without a job file, each rank has a made-up node of its own, and this returns false. */
bool locate(uint8_t coordinates[AXES]);

/* ---- queues.c ---- */

uint64_t id_of(int index);
bool is_lent(const void *memory);

/* The VCQ that an id names, or -1 if there is none now. */
int find_by_id(uint64_t id);

int hops_to(int from, uint64_t id);
bool same_node(int one, int other);

/* Check a handle and enter a call on it. Returns the VCQ's index, with the lock held. */
int enter(const char *call, uintptr_t handle);
int leave(int index, int result);

/* ---- memory.c ---- */

/* The region of `index` that holds the whole range. */
const region *resolve(int index, uint64_t stadd, size_t bytes, const char *side);

/* ---- puts.c ---- */

void check_region_is_idle(int index, const region *leaving);

/* Check that the VCQ's work is over, and write its counters. */
void retire_puts(int index);

#endif
