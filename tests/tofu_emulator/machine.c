/* The shared file, the settings, and the rules of a process's life. */
#include "emulator.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

machine *shared;
int my_rank;
pid_t my_pid;
bool in_child;
struct mood mood;

static pthread_once_t once = PTHREAD_ONCE_INIT;
static uint64_t random_state, first_variables;
static int (*mpi_initialized)(int *), (*mpi_finalized)(int *);

static const char *folder(void) {
    const char *path = getenv("TOFU_EMULATOR_DIR");
    if (!path) {
        (void)fputs("uTofu emulator: set TOFU_EMULATOR_DIR to a folder for its files\n", stderr);
        _exit(2);
    }
    return path;
}

void append_line(const char *file, const char *line) {
    char path[PATH_MAX];
    (void)snprintf(path, sizeof path, "%s/%s", folder(), file);
    int descriptor = open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
    if (descriptor < 0 || dprintf(descriptor, "%s\n", line) < 0)
        perror(path);
    close(descriptor);
}

void breach(const char *name, const char *format, ...) {
    char line[512];
    int length = snprintf(line, sizeof line, "%s: rank %d: ", name, my_rank);
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(line + length, sizeof line - (size_t)length, format, arguments);
    va_end(arguments);
    append_line("breaches", line);
    (void)fprintf(stderr, "uTofu breach: %s\n", line);
    _exit(86);
}

long setting(const char *name, long otherwise) {
    char variable[64];
    (void)snprintf(variable, sizeof variable, "TOFU_EMULATOR_%s", name);
    const char *text = getenv(variable);
    return text ? strtol(text, NULL, 10) : otherwise;
}

long shortage(const char *name, long otherwise) {
    return setting("SHORT_RANK", my_rank) == my_rank ? setting(name, otherwise) : otherwise;
}

static void sow(long seed) {
    random_state = (uint64_t)seed << 20 | (uint64_t)my_rank;
    mood.toq_entries = (unsigned)setting("TOQ", 2L << draw(6));
    mood.unrequested = setting("UNREQUESTED", seed % 2);
    mood.refused_percent = shortage("REFUSED_PERCENT", 0);
}

/* SplitMix64. */
uint64_t draw(uint64_t choices) {
    uint64_t bits = random_state += 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return (bits ^ bits >> 31) % choices;
}

/* Go on as under another seed, which spares a launch. */
EXPORT void tofu_emulator_reseed(long seed) {
    check_life(__func__);
    lock();
    sow(seed);
    unlock();
}

void lock(void) {
    if (pthread_mutex_lock(&shared->lock) == EOWNERDEAD)
        pthread_mutex_consistent(&shared->lock);
}

void unlock(void) {
    pthread_mutex_unlock(&shared->lock);
}

bool locate(uint8_t coordinates[AXES]) {
    const char *path = getenv("TOFU_EMULATOR_JOB");
    if (!path) {
        int unit = my_rank / 12, place = my_rank % 12;
        const uint8_t made_up[AXES] = {unit % 24, unit / 24,     0,
                                       place % 2, place / 2 % 3, place / 6};
        memcpy(coordinates, made_up, AXES);
        return false;
    }
    /* A header, and then a line for each rank that ends with x,y,z,a,b,c. */
    char line[200];
    FILE *file = fopen(path, "re");
    for (int skipped = -2; skipped < my_rank; skipped++)
        if (!file || !fgets(line, sizeof line, file))
            breach("setup", "%s has no line for this rank", path);
    (void)fclose(file);
    for (int axis = AXES - 1; axis >= 0; axis--) {
        char *comma = strrchr(line, ',');
        coordinates[axis] = (uint8_t)strtol(comma ? comma + 1 : line, NULL, 10);
        *(comma ? comma : line) = 0;
    }
    return true;
}

static uint64_t hash_variables(void) {
    uint64_t sum = 0;
    for (char **entry = environ; *entry; entry++) {
        uint64_t hash = 0;
        for (const char *at = *entry; strncmp(*entry, "UTOFU_", 6) == 0 && *at; at++)
            hash = hash * 131 + (unsigned char)*at;
        sum += hash;
    }
    return sum;
}

void check_variables(void) {
    if (hash_variables() != first_variables)
        breach("variable-changed", "a UTOFU_* variable changed after the first call");
}

static void find_mpi_in(void *library) {
    *(void **)&mpi_initialized = dlsym(library, "PMPI_Initialized");
    *(void **)&mpi_finalized = dlsym(library, "PMPI_Finalized");
}

/* Python loads MPI privately, so its symbols need not be global. */
static int name_mpi(struct dl_phdr_info *loaded, size_t size, void *name) {
    (void)size;
    *(const char **)name = loaded->dlpi_name;
    return strstr(loaded->dlpi_name, "/libmpi.so") != NULL;
}

static void note_fork(void) {
    in_child = true;
}

static void map_machine(void) {
    /* Open MPI names the job. Hydra's ranks on one host have one parent. */
    char path[PATH_MAX];
    const char *job = getenv("PMIX_NAMESPACE");
    (void)snprintf(path, sizeof path, "%s/machine.%s.%d", folder(), job ? job : "",
                   job ? 0 : getppid());
    int file = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (file < 0 || flock(file, LOCK_EX) || ftruncate(file, sizeof *shared))
        breach("setup", "%s: %s", path, strerror(errno));
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (shared == MAP_FAILED)
        breach("setup", "%s: %s", path, strerror(errno));
    if (!shared->ready) {
        pthread_mutexattr_t kind;
        pthread_mutexattr_init(&kind);
        pthread_mutexattr_setpshared(&kind, PTHREAD_PROCESS_SHARED);
        pthread_mutexattr_setrobust(&kind, PTHREAD_MUTEX_ROBUST);
        pthread_mutex_init(&shared->lock, &kind);
        shared->ready = true;
    }
    flock(file, LOCK_UN);
    close(file);
}

static void start(void) {
    const char *rank = getenv("PMIX_RANK") ? getenv("PMIX_RANK") : getenv("PMI_RANK");
    my_rank = rank ? (int)strtol(rank, NULL, 10) : 0;
    my_pid = getpid();
    sow(setting("SEED", 0));
    first_variables = hash_variables();
    const char *mpi = NULL;
    find_mpi_in(dl_iterate_phdr(name_mpi, (void *)&mpi) ? dlopen(mpi, RTLD_LAZY) : RTLD_DEFAULT);
    pthread_atfork(NULL, NULL, note_fork);
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY); /* the job's other processes write to this one */
    map_machine();
}

void check_life(const char *call) {
    pthread_once(&once, start);
    if (in_child)
        breach("forked-child", "%s in a forked child", call);
    int initialized = 0, finalized = 0;
    if (mpi_initialized && mpi_finalized) {
        mpi_initialized(&initialized);
        mpi_finalized(&finalized);
    }
    if (!initialized || finalized)
        breach("outside-mpi", "%s %s", call, finalized ? "after MPI_Finalize" : "before MPI_Init");
}

/* A job that fails never reaches MPI_Finalize, and may leave anything behind. */
__attribute__((destructor)) static void check_exit(void) {
    int finalized = 0;
    if (!shared || in_child || !mpi_finalized || mpi_finalized(&finalized) || !finalized)
        return;
    for (int index = 0; index < shared->vcqs; index++)
        if (shared->vcq[index].pid == my_pid)
            breach("left-at-exit", "a VCQ on TNI %d was never freed", shared->vcq[index].tni);
}
