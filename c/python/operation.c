#include "python/operation.h"

/* An operation while its arguments are being read. */
typedef struct {
    front_operation *operation;
    pycoll_call *call;
    const front_view *arr;
    size_t rank, ranks;
    size_t target_bytes; /* of an output that the engine writes directly, or 0 */
} draft;

/* The shape of a result: the input's, but for the number of axes and the length of the first. */
typedef struct {
    int ndim;
    size_t rows;
} outline;

/* For an input that must be apart from the output. */
static const ptrdiff_t NOWHERE = PTRDIFF_MIN;

/* ---- Options ---- */

static bool take_root(draft *draft, PyObject *value, const char *name) {
    Py_ssize_t root = 0;
    bool taken = !value || front_take_integer(value, name, (Py_ssize_t)draft->ranks - 1, &root);
    draft->call->root = (int)root;
    return taken;
}

static bool is_root(const draft *draft) {
    return (size_t)draft->call->root == draft->rank;
}

/* The code that `table` has for `name`, or -1. */
static long code_in(PyObject *table, PyObject *name) {
    PyObject *code = PyUnicode_CheckExact(name) ? PyDict_GetItemWithError(table, name) : NULL;
    return code ? PyLong_AsLong(code) : -1;
}

static bool take_algorithm(draft *draft, PyObject *algorithm) {
    long code = algorithm ? code_in(front_package.ALGORITHMS, algorithm) : PYCOLL_AUTO;
    if (code < 0)
        code = front_number_in(PyObject_CallOneArg(front_package.algorithm_code, algorithm));
    draft->call->algorithm = (pycoll_algorithm)code;
    return code >= 0;
}

/* Make the call reduce `count` elements of the input's dtype. */
static bool reduce_elements(draft *draft, size_t count, PyObject *op) {
    const front_view *arr = draft->arr;
    long code = op ? code_in(front_package.OPS, op) : PYCOLL_SUM;
    if (code < 0 || !pycoll_op_applies((pycoll_dtype)arr->code, (pycoll_op)code))
        code = front_number_in(
            PyObject_CallFunctionObjArgs(front_package.op_code, arr->dtype, op, NULL));
    if (code < 0)
        return false;
    draft->call->dtype = (pycoll_dtype)arr->code;
    draft->call->op = (pycoll_op)code;
    draft->call->count = count;
    return true;
}

/* Make the call move `count` elements of the input's dtype: as bytes, if that is opaque. */
static bool move_elements(draft *draft, size_t count) {
    const front_view *arr = draft->arr;
    if (arr->code >= 0) {
        draft->call->dtype = (pycoll_dtype)arr->code;
        draft->call->count = count;
        return true;
    }
    PyObject *name = PyTuple_GET_ITEM(arr->element, ELEMENT_NAME);
    if (name == Py_None) {
        Py_XDECREF(PyObject_CallOneArg(front_package.refuse_pointers, arr->dtype));
        return false;
    }
    draft->call->dtype = PYCOLL_UINT8;
    draft->call->count = count * arr->item_bytes;
    draft->operation->arguments.type_name = PyBytes_AS_STRING(name);
    return true;
}

/* ---- Shapes ---- */

static size_t product_or_most(size_t one, size_t other) {
    return other > 0 && one > PY_SSIZE_T_MAX / other ? PY_SSIZE_T_MAX : one * other;
}

static size_t elements_in(const draft *draft, outline shape) {
    size_t size = shape.ndim > 0 ? shape.rows : 1;
    for (int axis = 1; axis < shape.ndim; axis++)
        size = product_or_most(size, (size_t)draft->arr->shape[axis]);
    return size;
}

static outline same_shape(const draft *draft) {
    return (outline){draft->arr->ndim, front_view_rows(draft->arr)};
}

static outline with_rows(const draft *draft, size_t rows) {
    return (outline){draft->arr->ndim > 0 ? draft->arr->ndim : 1, rows};
}

static outline whole_shape(const draft *draft) {
    return with_rows(draft, product_or_most(front_view_rows(draft->arr), draft->ranks));
}

/* The shape of one rank's part. With `out`, only the number of elements has to divide. */
static bool part_shape(const draft *draft, PyObject *out, outline *part) {
    const front_view *arr = draft->arr;
    if (arr->ndim > 0 && (size_t)arr->shape[0] % draft->ranks == 0) {
        *part = (outline){arr->ndim, (size_t)arr->shape[0] / draft->ranks};
        return true;
    }
    if (out && arr->size % draft->ranks == 0) {
        *part = (outline){1, arr->size / draft->ranks};
        return true;
    }
    PyObject *shape = front_view_shape(arr);
    if (shape)
        PyErr_Format(PyExc_ValueError,
                     "arr has shape %R, which does not split evenly among %zu ranks. Make its "
                     "first axis a multiple of %zu.",
                     shape, draft->ranks, draft->ranks);
    Py_XDECREF(shape);
    return false;
}

/* ---- Buffers ---- */

static bool take_arr(draft *draft, PyObject *arr) {
    return front_view_of(arr, "arr", &draft->operation->arr);
}

static void set_result(draft *draft, PyObject *result) {
    Py_INCREF(result);
    draft->operation->result = result;
}

static bool write_to(draft *draft, const front_view *target, const char *name) {
    front_operation *operation = draft->operation;
    if (!front_view_check_writable(target, name))
        return false;
    if (target->plain) {
        operation->arguments.out = target->data;
        draft->target_bytes = front_view_bytes(target);
        return true;
    }
    operation->packed_out = front_packed_create(target);
    if (operation->packed_out)
        operation->arguments.out = front_packed_data(operation->packed_out);
    return operation->packed_out != NULL;
}

/* Call this after the output is set, which the input may overlap only `shares_at` bytes into it. */
static bool read_arr(draft *draft, ptrdiff_t shares_at) {
    front_operation *operation = draft->operation;
    const front_view *arr = draft->arr;
    ptrdiff_t offset = (ptrdiff_t)((uintptr_t)arr->data - (uintptr_t)operation->arguments.out);
    ptrdiff_t bytes = (ptrdiff_t)front_view_bytes(arr), target = (ptrdiff_t)draft->target_bytes;
    bool collides =
        bytes > 0 && target > 0 && offset != shares_at && -bytes < offset && offset < target;
    if (arr->plain && !collides) {
        operation->arguments.in = arr->data;
        return true;
    }
    operation->packed_in = front_packed_create(arr);
    if (operation->packed_in)
        operation->arguments.in = front_packed_data(operation->packed_in);
    return operation->packed_in != NULL;
}

static bool take_new_out(draft *draft, outline shape) {
    const front_view *arr = draft->arr;
    PyObject *arguments[] = {
        front_shape_like(arr, shape.ndim, shape.rows),
        front_view_is_native(arr) ? arr->dtype : PyTuple_GET_ITEM(arr->element, ELEMENT_NATIVE)};
    if (!arguments[0])
        return false;
    PyObject *out = draft->operation->result =
        PyObject_Vectorcall(front_package.empty, arguments, 2, NULL);
    Py_DECREF(arguments[0]);
    return out && front_view_of(out, "out", &draft->operation->out);
}

static bool take_given_out(draft *draft, PyObject *out) {
    set_result(draft, out);
    return front_view_of(out, "out", &draft->operation->out);
}

static bool check_out_fits(const draft *draft, outline shape) {
    const front_view *arr = draft->arr, *out = &draft->operation->out;
    if (front_views_match(arr, out) && out->size == elements_in(draft, shape))
        return true;
    PyObject *given = front_view_shape(out);
    PyObject *needed = given ? front_shape_like(arr, shape.ndim, shape.rows) : NULL;
    if (needed)
        PyErr_Format(PyExc_ValueError,
                     "out has shape %R and dtype %S, but the result has shape %R and dtype %S. "
                     "Pass an array like that, or leave out= away.",
                     given, out->dtype, needed, arr->dtype);
    Py_XDECREF(given);
    Py_XDECREF(needed);
    return false;
}

static bool check_shapes_equal(const front_view *arr, const front_view *out) {
    bool equal = arr->ndim == out->ndim;
    for (int axis = 0; equal && axis < arr->ndim; axis++)
        equal = arr->shape[axis] == out->shape[axis];
    if (equal)
        return true;
    PyObject *given = front_view_shape(out), *needed = given ? front_view_shape(arr) : NULL;
    if (needed)
        PyErr_Format(PyExc_ValueError, "out has shape %R, but arr has shape %R. Make them equal.",
                     given, needed);
    Py_XDECREF(given);
    Py_XDECREF(needed);
    return false;
}

/* Put the output in `out`, of any shape with the right size, or in a new array. */
static bool write_out(draft *draft, PyObject *out, outline shape) {
    bool taken = out ? take_given_out(draft, out) && check_out_fits(draft, shape)
                     : take_new_out(draft, shape);
    return taken && write_to(draft, &draft->operation->out, "out");
}

/* Put the output in `out`, of the input's very shape, or in place. */
static bool reduce_into(draft *draft, PyObject *arr, PyObject *out) {
    front_operation *operation = draft->operation;
    if (out)
        return take_given_out(draft, out) && check_shapes_equal(draft->arr, &operation->out) &&
               check_out_fits(draft, same_shape(draft)) &&
               write_to(draft, &operation->out, "out") && read_arr(draft, 0);
    set_result(draft, arr);
    if (!write_to(draft, draft->arr, "arr"))
        return false;
    operation->arguments.in = operation->arguments.out;
    operation->packed_in = operation->packed_out;
    return true;
}

/* Where this rank's part starts in a buffer of equal parts of `elements` each. */
static ptrdiff_t own_part(const draft *draft, size_t elements) {
    return (ptrdiff_t)(draft->rank * elements * draft->arr->item_bytes);
}

/* ---- Uneven parts ---- */

/* Fill `starts` with the row at which each rank's part starts, and then the end. */
static bool take_splits(const draft *draft, PyObject *splits, const char *name, const char *entry,
                        size_t *starts) {
    bool is_sequence = PyList_CheckExact(splits) || PyTuple_CheckExact(splits) ||
                       PyObject_HasAttrString(splits, "__len__");
    PyObject *rows = is_sequence ? PySequence_Tuple(splits) : NULL;
    if (is_sequence && !rows)
        return false;
    bool taken =
        (rows && (size_t)PyTuple_GET_SIZE(rows) == draft->ranks) ||
        front_refuse(PyExc_ValueError, "%s is %R. Pass one number of rows for each of %zu ranks.",
                     name, splits, draft->ranks);
    starts[0] = 0;
    for (size_t rank = 0; taken && rank < draft->ranks; rank++) {
        Py_ssize_t count = 0, most = PY_SSIZE_T_MAX - (Py_ssize_t)starts[rank];
        taken = front_take_integer(PyTuple_GET_ITEM(rows, rank), entry, most, &count);
        starts[rank + 1] = starts[rank] + (size_t)count;
    }
    Py_XDECREF(rows);
    return taken;
}

/* The same for the parts of the input, which are equal if `splits` is None. */
static bool split_arr(const draft *draft, PyObject *splits, size_t *starts) {
    if (!splits) {
        outline part;
        if (!part_shape(draft, NULL, &part))
            return false;
        for (size_t rank = 0; rank <= draft->ranks; rank++)
            starts[rank] = rank * part.rows;
        return true;
    }
    size_t rows = front_view_rows(draft->arr);
    return take_splits(draft, splits, "splits", "an entry of splits", starts) &&
           (starts[draft->ranks] == rows ||
            front_refuse(PyExc_ValueError,
                         "splits add up to %zu, but arr has %zu rows. Make them equal.",
                         starts[draft->ranks], rows));
}

static size_t *make_offsets(draft *draft, size_t lists) {
    draft->operation->offsets = PyMem_Calloc(lists * (draft->ranks + 1), sizeof(size_t));
    if (!draft->operation->offsets)
        PyErr_NoMemory();
    return draft->operation->offsets;
}

static void rows_to_bytes(const draft *draft, size_t *starts) {
    size_t row_bytes = elements_in(draft, with_rows(draft, 1)) * draft->arr->item_bytes;
    for (size_t rank = 0; rank <= draft->ranks; rank++)
        starts[rank] *= row_bytes;
}

/* ---- The calls ---- */

static bool allreduce(draft *draft, front_given given) {
    PyObject *arr = given[ARR], *op = given[OP], *out = given[OUT], *algorithm = given[ALGORITHM];
    return take_arr(draft, arr) && reduce_elements(draft, draft->arr->size, op) &&
           take_algorithm(draft, algorithm) && reduce_into(draft, arr, out);
}

static bool reduce(draft *draft, front_given given) {
    PyObject *arr = given[ARR], *op = given[OP], *root = given[ROOT], *out = given[OUT];
    return take_arr(draft, arr) && take_root(draft, root, "root") &&
           reduce_elements(draft, draft->arr->size, op) &&
           (is_root(draft) ? reduce_into(draft, arr, out) : read_arr(draft, NOWHERE));
}

static bool uneven_reduce_scatter(draft *draft, front_given given) {
    size_t *starts = make_offsets(draft, 1), rank = draft->rank;
    if (!starts || !split_arr(draft, given[SPLITS], starts) ||
        !reduce_elements(draft, 0, given[OP]) ||
        !write_out(draft, given[OUT], with_rows(draft, starts[rank + 1] - starts[rank])))
        return false;
    rows_to_bytes(draft, starts);
    draft->operation->arguments.in_offsets = starts;
    return read_arr(draft, -(ptrdiff_t)starts[rank]);
}

static bool reduce_scatter(draft *draft, front_given given) {
    PyObject *arr = given[ARR], *op = given[OP], *out = given[OUT];
    outline part;
    if (given[SPLITS])
        return take_arr(draft, arr) && uneven_reduce_scatter(draft, given);
    return take_arr(draft, arr) && part_shape(draft, out, &part) &&
           reduce_elements(draft, elements_in(draft, part), op) && write_out(draft, out, part) &&
           read_arr(draft, -own_part(draft, draft->call->count));
}

static bool uneven_allgather(draft *draft, front_given given) {
    size_t *starts = make_offsets(draft, 1), rank = draft->rank;
    if (!starts || !take_splits(draft, given[SPLITS], "splits", "an entry of splits", starts))
        return false;
    size_t own_rows = starts[rank + 1] - starts[rank], rows = front_view_rows(draft->arr);
    if (own_rows != rows)
        return front_refuse(PyExc_ValueError,
                            "splits[%zu] is %zu, but arr has %zu rows. Make them equal.", rank,
                            own_rows, rows);
    if (!move_elements(draft, 0) ||
        !write_out(draft, given[OUT], with_rows(draft, starts[draft->ranks])))
        return false;
    rows_to_bytes(draft, starts);
    draft->operation->arguments.out_offsets = starts;
    return read_arr(draft, (ptrdiff_t)starts[rank]);
}

static bool allgather(draft *draft, front_given given) {
    PyObject *arr = given[ARR], *out = given[OUT];
    if (given[SPLITS])
        return take_arr(draft, arr) && uneven_allgather(draft, given);
    return take_arr(draft, arr) && move_elements(draft, draft->arr->size) &&
           write_out(draft, out, whole_shape(draft)) &&
           read_arr(draft, own_part(draft, draft->arr->size));
}

static bool broadcast(draft *draft, front_given given) {
    PyObject *arr = given[ARR], *root = given[ROOT];
    pycoll_arguments *arguments = &draft->operation->arguments;
    if (!take_arr(draft, arr) || !take_root(draft, root, "root") ||
        !move_elements(draft, draft->arr->size))
        return false;
    set_result(draft, arr);
    if (!is_root(draft))
        return write_to(draft, draft->arr, "the receiving array");
    if (!read_arr(draft, NOWHERE))
        return false;
    arguments->out = (void *)arguments->in; /* a broadcast has only `out`, which its root reads */
    return true;
}

static bool gather(draft *draft, front_given given) {
    PyObject *arr = given[ARR], *root = given[ROOT], *out = given[OUT];
    return take_arr(draft, arr) && take_root(draft, root, "root") &&
           move_elements(draft, draft->arr->size) &&
           (!is_root(draft) || write_out(draft, out, whole_shape(draft))) &&
           read_arr(draft, own_part(draft, draft->arr->size));
}

static bool scatter(draft *draft, front_given given) {
    PyObject *arr = given[ARR], *root = given[ROOT], *out = given[OUT];
    if (!take_root(draft, root, "root"))
        return false;
    if (!is_root(draft) && out) {
        draft->arr = &draft->operation->out;
        return take_given_out(draft, out) && move_elements(draft, draft->arr->size) &&
               write_to(draft, draft->arr, "out");
    }
    if (!is_root(draft) && arr == Py_None)
        return front_refuse(PyExc_TypeError,
                            "arr and out are both None. Off the root, pass the part's array as "
                            "out=.");
    outline part;
    return take_arr(draft, arr) && part_shape(draft, out, &part) &&
           move_elements(draft, elements_in(draft, part)) && write_out(draft, out, part) &&
           (!is_root(draft) || read_arr(draft, -own_part(draft, elements_in(draft, part))));
}

static bool uneven_alltoall(draft *draft, PyObject *out, PyObject *splits, PyObject *out_splits) {
    size_t *sent = make_offsets(draft, 2);
    if (!sent)
        return false;
    size_t *received = sent + draft->ranks + 1;
    if (!split_arr(draft, splits, sent) ||
        !take_splits(draft, out_splits, "out_splits", "an entry of out_splits", received) ||
        !move_elements(draft, 0) ||
        !write_out(draft, out, with_rows(draft, received[draft->ranks])))
        return false;
    rows_to_bytes(draft, sent);
    rows_to_bytes(draft, received);
    draft->call->root = -1;
    draft->operation->arguments.in_offsets = sent;
    draft->operation->arguments.out_offsets = received;
    return read_arr(draft, NOWHERE);
}

static bool alltoall(draft *draft, front_given given) {
    PyObject *arr = given[ARR], *out = given[OUT], *splits = given[SPLITS],
             *out_splits = given[OUT_SPLITS];
    outline part;
    if (!take_arr(draft, arr))
        return false;
    if (splits || out_splits)
        return uneven_alltoall(draft, out, splits, out_splits);
    return part_shape(draft, out, &part) && move_elements(draft, elements_in(draft, part)) &&
           write_out(draft, out, same_shape(draft)) && read_arr(draft, NOWHERE);
}

/* The alltoall that finds the out_splits of another. Its type's name is that of no dtype, so it can
 * never match an alltoall of the user's. */
static bool swap_splits(draft *draft, front_given given) {
    PyObject *arr = given[ARR], *splits = given[SPLITS];
    front_operation *operation = draft->operation;
    size_t *rows = make_offsets(draft, 1);
    if (!rows || !take_arr(draft, arr) || !split_arr(draft, splits, rows))
        return false;
    for (size_t rank = 0; rank < draft->ranks; rank++)
        rows[rank] = rows[rank + 1] - rows[rank];
    *draft->call = (pycoll_call){.collective = PYCOLL_ALLTOALL, .dtype = PYCOLL_INT64, .count = 1};
    operation->arguments.type_name = "splits without out_splits";
    operation->arguments.in = rows;
    operation->result =
        PyObject_CallFunction(front_package.empty, "ns", (Py_ssize_t)draft->ranks, "int64");
    return operation->result && front_view_of(operation->result, "out", &operation->out) &&
           write_to(draft, &operation->out, "out");
}

static bool barrier(draft *draft, front_given given) {
    (void)draft;
    (void)given;
    return true;
}

static bool take_message(draft *draft, PyObject *arr, PyObject *tag) {
    Py_ssize_t number = 0;
    if ((tag && !front_take_integer(tag, "tag", INT64_MAX, &number)) || !take_arr(draft, arr))
        return false;
    draft->operation->arguments.tag = number;
    return move_elements(draft, draft->arr->size);
}

static bool send_message(draft *draft, front_given given) {
    PyObject *arr = given[ARR], *dest = given[DEST], *tag = given[TAG];
    return take_root(draft, dest, "dest") && take_message(draft, arr, tag) &&
           read_arr(draft, NOWHERE);
}

static bool receive_message(draft *draft, front_given given) {
    PyObject *arr = given[ARR], *source = given[SOURCE], *tag = given[TAG];
    draft->call->root = -1;
    draft->operation->arguments.source = &draft->operation->sender;
    set_result(draft, arr);
    return (!source || take_root(draft, source, "source")) && take_message(draft, arr, tag) &&
           write_to(draft, draft->arr, "the receiving array");
}

static bool (*const DESCRIBE[FRONT_KINDS])(draft *draft, front_given given) = {
    [PYCOLL_ALLREDUCE] = allreduce,  [PYCOLL_REDUCE_SCATTER] = reduce_scatter,
    [PYCOLL_ALLGATHER] = allgather,  [PYCOLL_BROADCAST] = broadcast,
    [PYCOLL_REDUCE] = reduce,        [PYCOLL_GATHER] = gather,
    [PYCOLL_SCATTER] = scatter,      [PYCOLL_ALLTOALL] = alltoall,
    [PYCOLL_BARRIER] = barrier,      [PYCOLL_SEND] = send_message,
    [PYCOLL_RECV] = receive_message, [FRONT_SWAP_SPLITS] = swap_splits,
};

static void pack(void *context) {
    const front_operation *operation = context;
    if (operation->packed_in)
        front_pack(operation->packed_in);
}

void front_operation_unpack(void *context, pycoll_status status) {
    const front_operation *operation = context;
    if (operation->packed_out && status == PYCOLL_OK)
        front_unpack(operation->packed_out);
}

bool front_operation_describe(front_operation *operation, int kind, const pycoll_group *group,
                              front_given given) {
    draft draft = {.operation = operation,
                   .call = &operation->arguments.call,
                   .arr = &operation->arr,
                   .rank = (size_t)pycoll_group_rank(group),
                   .ranks = (size_t)pycoll_group_setup(group)->embedding->ranks};
    draft.call->collective = (pycoll_collective)kind;
    if (!DESCRIBE[kind](&draft, given))
        return false;
    operation->arguments.context = operation;
    if (operation->packed_in || operation->packed_out) {
        operation->arguments.completed = front_operation_unpack;
        /* A collective may read what an earlier one has yet to write. Messages wait for nothing. */
        if (front_is_message(kind))
            pack(operation);
        else
            operation->arguments.before = pack;
    }
    return true;
}

void front_operation_release(front_operation *operation) {
    if (operation->packed_in || operation->packed_out || operation->offsets) {
        if (operation->packed_in != operation->packed_out)
            front_packed_free(operation->packed_in);
        front_packed_free(operation->packed_out);
        PyMem_Free(operation->offsets);
        operation->packed_in = operation->packed_out = NULL;
        operation->offsets = NULL;
    }
    front_view_release(&operation->arr);
    front_view_release(&operation->out);
}
