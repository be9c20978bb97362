#include "plan/range.h"

pycoll_range pycoll_part(pycoll_range range, int parts, int index) {
    if (parts == 1)
        return range;
    size_t each = range.count / (size_t)parts, extra = range.count % (size_t)parts;
    size_t before = (size_t)index;
    return (pycoll_range){range.begin + before * each + pycoll_min(before, extra),
                          each + (before < extra)};
}

size_t pycoll_unit_bytes(const pycoll_call *call, pycoll_buffer buffer) {
    if (!pycoll_call_reduces(call))
        return 1;
    return buffer == PYCOLL_STAGE ? pycoll_partial_bytes(call->dtype, call->op)
                                  : pycoll_dtype_bytes(call->dtype);
}
