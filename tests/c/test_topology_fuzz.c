/* Mutate valid shapes and coordinate files. Each must be embedded or be refused with a reason, and
 * the sanitizers must stay silent. The optional argument is the number of rounds. */
#include "topology/embedding.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))

enum { MOST_BYTES = 8192, MOST_PLACES_TO_EMBED = 200000 };

static const char *const shapes[] = {"4x6x16", "3x5:mesh", "2x3x4:mesh,torus,mesh",
                                     "tofu:2x2x2x2x3x2", "switch"};

static const char *const files[] = {
    "rank,x,y,z,a,b,c\n0,23,0,0,0,0,0\n1,0,0,0,0,0,0\n2,0,0,0,1,0,0\n3,23,0,0,1,0,0\n",
    "Title\r\n\"Rank\";lx;x;y;z;a;b;c;host\r\n1;0;1;2;3;0;0;0;n1\r\n0;1;1;2;3;0;1;0;n2 # note\r\n",
    "# rank x y\n0 0 0\n1 1 0\n2 1 1\n3 1 1\n",
    "lx\tly\n0\t0\n0\t1\n",
    "(0,0,0) core=12\n(1,0,0)\n\n(1,1,0)\n(0,1,1)\n",
};

static const char *const pieces[] = {
    "x",  ":",  ",",    ";", "\t", " ", "\n", "\r",       "#",        "\"",           "(",
    ")",  "-",  ".0",   "0", "1",  "2", "9",  "16777216", "\xff\xfe", "\xef\xbb\xbf", "\xc2\xa0",
    "lz", "ly", "rank", "c", "|",  "'", "+",  "mesh",     "tofu:",    "99999999999"};

static size_t random_below(size_t bound) {
    static uint64_t state = 5;
    state = state * UINT64_C(6364136223846793005) + 1;
    return (size_t)((state >> 33) * bound >> 31);
}

static size_t mutate(const char *seed, char text[static MOST_BYTES]) {
    size_t length = (size_t)sprintf(text, "%s", seed);
    for (size_t edits = 1 + random_below(3); edits > 0 && length > 0; edits--) {
        size_t at = random_below(length);
        size_t kind = random_below(8);
        if (kind == 0) {
            text[at] = (char)random_below(256);
        } else if (kind < 3) {
            size_t cut = kind == 1 ? 1 : random_below(length - at + 1);
            memmove(text + at, text + at + cut, length - at - cut);
            length -= cut;
        } else {
            const char *piece = pieces[random_below(COUNT(pieces))];
            size_t bytes = strlen(piece);
            size_t copies = random_below(40) ? 1 : random_below(MOST_BYTES - length) / bytes;
            if (length + copies * bytes >= MOST_BYTES)
                continue;
            memmove(text + at + copies * bytes, text + at, length - at);
            for (size_t i = 0; i < copies * bytes; i++)
                text[at + i] = piece[i % bytes];
            length += copies * bytes;
        }
    }
    text[length] = '\0';
    return length;
}

/* Returns whether `text` was accepted. */
static bool try_text(const char *text) {
    pycoll_topology *topology = NULL;
    pycoll_status status = pycoll_topology_parse(text, &topology);
    if (status == PYCOLL_ERR_TOPOLOGY && !topology && strlen(pycoll_last_error()) > 20)
        return false;
    if (status == PYCOLL_OK) {
        double places = 1;
        for (int axis = 0; axis < PYCOLL_MAX_AXES; axis++)
            places *= pycoll_topology_network(topology)->extent[axis];
        int ranks = pycoll_topology_ranks(topology);
        pycoll_embedding *embedding = NULL;
        if (ranks > 0 && ranks < 1000 && places < MOST_PLACES_TO_EMBED)
            status = pycoll_embed(topology, &embedding);
        pycoll_embedding_free(embedding);
        pycoll_topology_free(topology);
    }
    if (status != PYCOLL_OK) {
        printf("%s: status %d: %s\n", text, status, pycoll_last_error());
        exit(1);
    }
    return true;
}

int main(int argc, char **argv) {
    long rounds = argc > 1 ? strtol(argv[1], NULL, 10) : 4000;
    char path[] = "coordinates-XXXXXX";
    int file = mkstemp(path);
    long accepted = 0;
    for (long round = 0; round < rounds; round++) {
        static char text[MOST_BYTES];
        mutate(shapes[random_below(COUNT(shapes))], text);
        accepted += try_text(text);
        size_t length = mutate(files[random_below(COUNT(files))], text);
        if (pwrite(file, text, length, 0) != (ssize_t)length || ftruncate(file, (off_t)length)) {
            perror(path);
            return 1;
        }
        accepted += try_text(path);
    }
    printf("%ld of %ld accepted\n", accepted, 2 * rounds);
    /* A fuzzer whose inputs are all refused, or all accepted, tests half of the code. */
    return close(file) || unlink(path) || accepted < rounds / 20 || accepted > rounds;
}
