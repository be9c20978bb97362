#include "support/hash.h"

#include <sys/random.h>

uint64_t pycoll_random_id(void) {
    uint64_t id = 0;
    while (getrandom(&id, sizeof id, 0) != sizeof id || id == 0)
        ;
    return id;
}
