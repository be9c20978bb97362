/* Runs a program's scripts through the C API, a thread for each rank. cffi reads this file too. */
enum { MAKE, CLOSE, START, FINISH, DAWDLE };
enum { BLOCK, WAIT, POLL, DROP, THREAD };

typedef struct group_plan {
    int context, size, rank;
    const int *world_ranks;
    const struct group_plan *parent;
    const void *blueprint; /* a pycoll_blueprint, but for its parent */
    void *group;
} group_plan;

typedef struct {
    group_plan *plan;
    const void *arguments; /* a pycoll_arguments */
    int manner;
    bool twice;
    unsigned char *block,
        *seen; /* once the call is over, one is copied to the other and poisoned */
    size_t block_bytes;

    int status, culprit_count, culprits[64];
    char error[400];
    void *request, *waiter;
} call_part;

typedef struct {
    int verb;
    group_plan *plan;
    call_part *part;
    double seconds;
} action;

typedef struct {
    const action *actions;
    size_t count;
    void *mode; /* a fenv_t: the rank's mode, and afterwards the one that it was left with */
} rank_script;

typedef struct {
    int ranks, ranks_per_host;
    uint64_t seed;
    double most_delay_s;
    size_t eager_bytes;
    bool thread_safe;
    unsigned char poison;
} world_plan;

extern const char *planted; /* the fault of planted.c that is at work, or "" */

void run_program(const world_plan *world, const rank_script *scripts);
