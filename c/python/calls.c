#include "python/calls.h"

#include "python/errors.h"
#include "python/groups.h"
#include "python/request.h"

/* Fill `operation`, and return the engine's group. */
static pycoll_group *prepare(front_operation *operation, int kind, front_given given,
                             front_group *owner) {
    pycoll_group *group = front_open_group(owner);
    if (!group)
        return NULL;
    /* An unusual argument makes Python run, and a thread or a handler may then close the group. */
    if (front_operation_describe(operation, kind, group, given))
        return front_open_group(owner);
    if (!front_is_message(kind))
        front_reject_call((PyObject *)owner);
    return NULL;
}

/* Releasing the GIL and taking it back would cost a brief call a tenth of its time. So it is kept
 * until the engine may block. */
static void release_gil(void *context) {
    front_operation *operation = context;
    if (!operation->thread)
        operation->thread = PyEval_SaveThread();
}

static PyObject *run(int kind, front_given given, front_group *owner) {
    front_operation operation = {0};
    pycoll_group *group = prepare(&operation, kind, given, owner);
    pycoll_status status = PYCOLL_OK;
    if (group) {
        operation.arguments.may_block = release_gil;
        status = pycoll_run(group, &operation.arguments);
        if (operation.thread)
            PyEval_RestoreThread(operation.thread);
    }
    bool succeeded = group && front_check(status);
    if (status == PYCOLL_OK)
        front_operation_release(&operation);
    if (!succeeded) {
        Py_XDECREF(operation.result);
        return NULL;
    }
    front_reap();
    if (!operation.result)
        Py_RETURN_NONE;
    return operation.result;
}

static PyObject *start(int kind, front_given given, front_group *owner) {
    front_reap();
    front_operation *operation = NULL;
    PyObject *request = front_request_new(&operation);
    pycoll_group *group = request ? prepare(operation, kind, given, owner) : NULL;
    if (!group || !front_request_start(request, group))
        Py_CLEAR(request);
    return request;
}

PyObject *front_call(int kind, bool blocks, const front_signature *signature,
                     PyObject *const *arguments, Py_ssize_t count, PyObject *keywords) {
    front_given given = {0};
    bool bound = front_bind(signature, arguments, count, keywords, given);
    front_group *owner = bound ? front_group_for(given[COMM]) : NULL;
    if (!owner)
        return NULL;
    PyObject *out_splits = NULL, *answer = NULL;
    bool asks = kind == PYCOLL_ALLTOALL && given[SPLITS] && !given[OUT_SPLITS];
    if (asks)
        given[OUT_SPLITS] = out_splits = run(FRONT_SWAP_SPLITS, given, owner);
    if (!asks || out_splits)
        answer = blocks ? run(kind, given, owner) : start(kind, given, owner);
    Py_XDECREF(out_splits);
    Py_DECREF(owner);
    return answer;
}
