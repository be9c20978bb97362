#include "sim/script.h"

#include "sim/events.h"

#include <limits.h>
#include <stdlib.h>

static void read_word(FILE *file, char word[SIM_WORD_BYTES]) {
    if (fscanf(file, "%31s", word) != 1)
        sim_fail("the script is incomplete. Run this program through `pycoll simulate`.");
}

static size_t read_size(FILE *file, size_t most) {
    char word[SIM_WORD_BYTES], *end = NULL;
    read_word(file, word);
    size_t number = strtoull(word, &end, 10);
    if (*end || number > most)
        sim_fail("the script holds '%s' where a number up to %zu belongs.", word, most);
    return number;
}

static int read_int(FILE *file, int most) {
    return (int)read_size(file, (size_t)most);
}

static void read_group(FILE *file, const sim_script *script, sim_group *group) {
    group->collective = (pycoll_collective)read_int(file, PYCOLL_COLLECTIVES - 1);
    group->dtype = (pycoll_dtype)read_int(file, PYCOLL_DTYPES - 1);
    group->uneven = read_int(file, 1);
    group->copies = read_int(file, INT_MAX);
    group->size = read_int(file, script->ranks);
    group->members = sim_new((size_t)group->size, sizeof(int));
    group->turns = sim_new((size_t)script->rounds, sizeof(sim_turn));
    for (int rank = 0; rank < group->size; rank++)
        group->members[rank] = read_int(file, script->ranks - 1);
}

static void read_turn(FILE *file, sim_turn *turn) {
    turn->count = read_size(file, SIZE_MAX);
    read_word(file, turn->method);
    turn->segment_bytes = read_size(file, SIZE_MAX);
    turn->by_node = read_int(file, 1);
    turn->shape.local = read_int(file, INT_MAX);
    turn->shape.axes = read_int(file, PYCOLL_MAX_AXES);
    for (int axis = 0; axis < turn->shape.axes; axis++)
        turn->shape.length[axis] = read_int(file, INT_MAX);
}

sim_script sim_script_read(FILE *file) {
    sim_script script = {.ranks = read_int(file, PYCOLL_MAX_RANKS)};
    script.holds_data = read_int(file, 1);
    script.strict = read_int(file, 1);
    script.group_count = read_int(file, script.ranks);
    script.rounds = read_int(file, INT_MAX);
    script.groups = sim_new((size_t)script.group_count, sizeof(sim_group));
    for (int group = 0; group < script.group_count; group++)
        read_group(file, &script, &script.groups[group]);
    for (int round = 0; round < script.rounds; round++)
        for (int group = 0; group < script.group_count; group++)
            read_turn(file, &script.groups[group].turns[round]);
    return script;
}
