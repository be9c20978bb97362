#include "python/parameters.h"

static const struct {
    const char *name;
    bool defaults_to_none;
} PARAMETERS[FRONT_PARAMETERS] = {
    [COMM] = {"comm", false},    [ARR] = {"arr", false},
    [OP] = {"op", false},        [ROOT] = {"root", false},
    [OUT] = {"out", true},       [ALGORITHM] = {"algorithm", false},
    [SPLITS] = {"splits", true}, [OUT_SPLITS] = {"out_splits", true},
    [DEST] = {"dest", false},    [SOURCE] = {"source", true},
    [TAG] = {"tag", false},
};

static PyObject *names[FRONT_PARAMETERS];

bool front_name_parameters(void) {
    for (int parameter = COMM; parameter < FRONT_PARAMETERS; parameter++) {
        names[parameter] = PyUnicode_InternFromString(PARAMETERS[parameter].name);
        if (!names[parameter])
            return false;
    }
    return true;
}

/* The position of `keyword`, or -1. One that is written in the source is interned. */
static int position_of(const front_signature *signature, PyObject *keyword) {
    for (int position = 0; signature->parameters[position]; position++)
        if (names[signature->parameters[position]] == keyword)
            return position;
    for (int position = 0; signature->parameters[position]; position++)
        if (PyUnicode_Compare(names[signature->parameters[position]], keyword) == 0)
            return position;
    return -1;
}

static void give(front_given given, int parameter, PyObject *value) {
    given[parameter] = value == Py_None && PARAMETERS[parameter].defaults_to_none ? NULL : value;
}

bool front_bind(const front_signature *signature, PyObject *const *arguments, Py_ssize_t count,
                PyObject *keywords, front_given given) {
    if (count > signature->positional)
        return front_refuse(PyExc_TypeError,
                            "%s() takes at most %d positional arguments but %zd were given",
                            signature->name, signature->positional, count);
    for (int position = 0; position < count; position++)
        give(given, signature->parameters[position], arguments[position]);
    for (Py_ssize_t index = 0; keywords && index < PyTuple_GET_SIZE(keywords); index++) {
        PyObject *keyword = PyTuple_GET_ITEM(keywords, index);
        int position = position_of(signature, keyword);
        if (position < count)
            return front_refuse(PyExc_TypeError, "%s() got %s argument %R", signature->name,
                                position < 0 ? "an unexpected keyword" : "multiple values for",
                                keyword);
        give(given, signature->parameters[position], arguments[count + index]);
    }
    for (Py_ssize_t position = count; position < signature->required; position++)
        if (!given[signature->parameters[position]])
            return front_refuse(PyExc_TypeError, "%s() missing required argument %R",
                                signature->name, names[signature->parameters[position]]);
    return true;
}
