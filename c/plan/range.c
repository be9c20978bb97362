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
    pycoll_reduction reduction = {call->dtype, call->op, .sums = call->sums};
    return pycoll_form_bytes(&reduction, pycoll_form_of(buffer));
}
