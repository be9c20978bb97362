/* Faults for the programs to find. The linker's --wrap puts each function here in front of the
 * engine's own, and `planted` chooses the one that misbehaves. */
#include "api/engine.h"
#include "group/request.h"

#include <fenv.h>
#include <string.h>

#include "driver.h"

const char *planted = "";

static bool is_planted(const char *fault) {
    return strcmp(planted, fault) == 0;
}

#define WRAP(type, name, ...)                                                                      \
    type __real_##name(__VA_ARGS__);                                                               \
    type __wrap_##name(__VA_ARGS__);                                                               \
    type __wrap_##name(__VA_ARGS__)

WRAP(void, pycoll_reduce, const pycoll_reduction *reduction, void *out, pycoll_form out_form,
     const void *const *in, size_t inputs, pycoll_form in_form, size_t count) {
    bool skips = is_planted("a remainder is not added") && count % 8 == 7;
    __real_pycoll_reduce(reduction, out, out_form, in, inputs, in_form, count - skips);
}

WRAP(bool, pycoll_requests_conflict, const pycoll_request *request, const pycoll_request *other) {
    return !is_planted("calls on one array overlap") &&
           __real_pycoll_requests_conflict(request, other);
}

WRAP(pycoll_status, pycoll_engine_lock, pycoll_engine *engine) {
    fenv_t callers;
    fegetenv(&callers);
    pycoll_status status = __real_pycoll_engine_lock(engine);
    if (is_planted("the caller's floating-point mode stays"))
        fesetenv(&callers);
    return status;
}

WRAP(void, pycoll_set_culprits, const pycoll_culprits *culprits) {
    pycoll_culprits first = {1, {0}};
    __real_pycoll_set_culprits(is_planted("rank 0 gets the blame") ? &first : culprits);
}

WRAP(pycoll_status, pycoll_run, pycoll_group *group, const pycoll_arguments *arguments) {
    pycoll_status status = __real_pycoll_run(group, arguments);
    if (is_planted("a byte past the output is written") &&
        arguments->call.collective == PYCOLL_BROADCAST)
        ((char *)arguments->out)[pycoll_call_bytes(&arguments->call)] = 0;
    bool hides = is_planted("a mismatch is not reported") && status == PYCOLL_ERR_MISMATCH;
    return hides ? PYCOLL_OK : status;
}
