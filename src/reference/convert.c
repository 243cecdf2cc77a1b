#include "reference/elements.h"
#include "reference/reference.h"

bool moe_reference_convert(moe_call *call, const moe_convert_args *args) {
    (void)call;
    for (int64_t i = 0; i < moe_element_count(&args->in); i++)
        moe_set_real(&args->out, i, moe_get_real(&args->in, i));
    return true;
}
