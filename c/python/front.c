/* pycoll._front: the functions of all calls.
 *
 * A short call takes under a microsecond, and checking its arguments in Python and passing them
 * through cffi would take several. Also, no signal handler can run between two lines of C, so
 * Ctrl-C finds a call either not made or wholly in the engine's hands. */
#include "python/calls.h"
#include "python/errors.h"
#include "python/groups.h"
#include "python/request.h"

/* Each call's name, kind, required and positional parameters, what help() shows, and parameters.
 * pycoll/_front.pyi gives their types. */
/* clang-format off */
#define CALLS(X)                                                                                   \
    X(allreduce, PYCOLL_ALLREDUCE, 2, 2, "(comm, arr, *, op='sum', out=None, algorithm='auto')",   \
      "Reduce `arr` over `comm` into `out` (default: in place) and return it.\n\n"                 \
      "All ranks end with the same bits.",                                                         \
      COMM, ARR, OP, OUT, ALGORITHM)                                                               \
    X(reduce, PYCOLL_REDUCE, 2, 2, "(comm, arr, *, op='sum', root=0, out=None)",                   \
      "Reduce `arr` into `out` (default: in place) on `root` and return it; elsewhere None.",      \
      COMM, ARR, OP, ROOT, OUT)                                                                    \
    X(reduce_scatter, PYCOLL_REDUCE_SCATTER, 2, 2,                                                 \
      "(comm, arr, *, op='sum', out=None, splits=None)",                                           \
      "Reduce `arr`, and return this rank's part of its first axis.\n\n"                           \
      "The parts are equal unless all ranks give the same `splits`: the rows of each rank.\n"      \
      "`out` may be that very part of `arr`.",                                                     \
      COMM, ARR, OP, OUT, SPLITS)                                                                  \
    X(allgather, PYCOLL_ALLGATHER, 2, 2, "(comm, arr, *, out=None, splits=None)",                  \
      "Return all ranks' `arr`, joined along the first axis.\n\n"                                  \
      "They are of one size unless all ranks give the same `splits`: the rows of each rank.\n"     \
      "`arr` may be its own part of `out`.",                                                       \
      COMM, ARR, OUT, SPLITS)                                                                      \
    X(broadcast, PYCOLL_BROADCAST, 2, 2, "(comm, arr, *, root=0)",                                 \
      "Fill `arr` with that of `root`, and return it.",                                            \
      COMM, ARR, ROOT)                                                                             \
    X(gather, PYCOLL_GATHER, 2, 2, "(comm, arr, *, root=0, out=None)",                             \
      "Return all ranks' `arr`, joined along the first axis, on `root`; elsewhere None.",          \
      COMM, ARR, ROOT, OUT)                                                                        \
    X(scatter, PYCOLL_SCATTER, 2, 2, "(comm, arr, *, root=0, out=None)",                           \
      "Return this rank's equal part of the first axis of the `arr` of `root`.\n\n"                \
      "The other ranks pass `out`, or an `arr` of the same shape and dtype as the root's.",        \
      COMM, ARR, ROOT, OUT)                                                                        \
    X(alltoall, PYCOLL_ALLTOALL, 2, 2, "(comm, arr, *, out=None, splits=None, out_splits=None)",   \
      "Send each rank a part of the first axis of `arr`; return the parts received, joined.\n\n"   \
      "The parts are equal unless all ranks give `splits`: the number of rows for each rank.\n"    \
      "`out_splits`, the rows from each rank, saves asking for them, which even `ialltoall`\n"     \
      "waits for.",                                                                                \
      COMM, ARR, OUT, SPLITS, OUT_SPLITS)                                                          \
    X(barrier, PYCOLL_BARRIER, 1, 1, "(comm)",                                                     \
      "Return once all ranks have called it.",                                                     \
      COMM)                                                                                        \
    X(send, PYCOLL_SEND, 3, 3, "(comm, arr, dest, *, tag=0)",                                      \
      "Send `arr` to rank `dest`. This may wait until that rank receives it.\n\n"                  \
      "Messages with the same ranks and tag arrive in the order of sending. A communicator's\n"    \
      "first use makes its group, which all its ranks must join.",                                 \
      COMM, ARR, DEST, TAG)                                                                        \
    X(recv, PYCOLL_RECV, 2, 3, "(comm, arr, source=None, *, tag=0)",                               \
      "Fill `arr` with a message of its size and dtype from `source` (default: any), and\n"        \
      "return it. After `irecv`, the request's `source` tells who sent the message.",              \
      COMM, ARR, SOURCE, TAG)
/* clang-format on */

#define FUNCTION(name, blocks, kind, ...)                                                          \
    static PyObject *call_##name(PyObject *module, PyObject *const *arguments, Py_ssize_t count,   \
                                 PyObject *keywords) {                                             \
        static const front_signature signature = {#name, __VA_ARGS__};                             \
        (void)module;                                                                              \
        return front_call(kind, blocks, &signature, arguments, count, keywords);                   \
    }
#define BOTH_FUNCTIONS(name, kind, required, positional, shown, help, ...)                         \
    FUNCTION(name, true, kind, required, positional, {__VA_ARGS__})                                \
    FUNCTION(i##name, false, kind, required, positional, {__VA_ARGS__})
CALLS(BOTH_FUNCTIONS)

static PyObject *check(PyObject *module, PyObject *status) {
    (void)module;
    long number = PyLong_AsLong(status);
    if (PyErr_Occurred() || !front_check((pycoll_status)number))
        return NULL;
    Py_RETURN_NONE;
}

static PyObject *copy_read_only(PyObject *module, PyObject *wanted) {
    (void)module;
    front_copies_read_only = wanted == Py_True;
    Py_RETURN_NONE;
}

static PyObject *link_package(PyObject *module, PyObject *objects) {
    (void)module;
    if (!front_link_package(objects) || !front_name_parameters())
        return NULL;
    pycoll_set_interrupt_check(front_interrupted);
    Py_RETURN_NONE;
}

#define ENTRY(name, shown, help)                                                                   \
    {#name, (PyCFunction)(void (*)(void))call_##name, METH_FASTCALL | METH_KEYWORDS,               \
     #name shown "\n--\n\n" help},
#define BOTH_ENTRIES(name, kind, required, positional, shown, help, ...)                           \
    ENTRY(name, shown, help) ENTRY(i##name, shown, "Start `" #name "`, and return a Request.")

static PyMethodDef functions[] = {
    {"check", check, METH_O, NULL},
    {"copy_read_only", copy_read_only, METH_O, NULL},
    {"link_package", link_package, METH_O, NULL},
    CALLS(BOTH_ENTRIES){0},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "pycoll._front", .m_size = -1,
                                 .m_methods = functions};

PyMODINIT_FUNC PyInit__front(void) {
    PyObject *module = PyModule_Create(&definition);
    if (module && (PyModule_AddType(module, &front_request_type) < 0 ||
                   PyModule_AddType(module, &front_group_type) < 0))
        Py_CLEAR(module);
    return module;
}
