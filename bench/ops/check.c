#include "ops/check.h"

#include <stdlib.h>
#include <string.h>

static operands run_on_copy(moe_context *ctx, const op_workload *workload, const operands *data) {
    operands copy = *data;
    for (int i = copy.first_output; i < copy.count; i++) {
        size_t bytes = byte_count(&copy.tensors[i]);
        copy.tensors[i].data = memcpy(allocate(1, bytes), copy.tensors[i].data, bytes);
    }
    must(ctx, workload->call(ctx, copy.tensors));
    return copy;
}

static double row_error(moe_context *ctx, moe_dtype dtype, int64_t width, const void *rows[2]) {
    float *wide = allocate(2 * width, sizeof *wide);
    for (int i = 0; i < 2; i++)
        must(ctx, moe_convert(ctx, &(moe_convert_args){
                                       .in = moe_tensor_view(rows[i], dtype, 1, &width, NULL),
                                       .out = MOE_TENSOR(wide + i * width, width)}));
    double error = relative_error(wide, wide + width, width);
    free(wide);
    return error;
}

static double share_of_wrong_rows(moe_context *ctx, const moe_tensor *found,
                                  const moe_tensor *expected, double tolerance) {
    int64_t width = found->shape[found->ndim - 1], rows = element_count(found) / width, wrong = 0;
    size_t bytes = (size_t)width * moe_dtype_size(found->dtype);
    for (size_t at = 0; at < byte_count(found); at += bytes) {
        const void *pair[] = {(char *)found->data + at, (char *)expected->data + at};
        if (memcmp(pair[0], pair[1], bytes) != 0)
            wrong += tolerance == 0 || found->dtype == MOE_I32 ||
                     !(row_error(ctx, found->dtype, width, pair) <= tolerance);
    }
    return (double)wrong / (double)rows;
}

operands checked_result(moe_context *ctx, const op_workload *workload, const operands *data) {
    moe_context *reference;
    must(NULL, moe_context_create(&(moe_context_options){.backend = "reference"}, &reference));
    operands found = run_on_copy(ctx, workload, data);
    operands expected = run_on_copy(reference, workload, data);
    for (int i = found.first_output; i < found.count; i++) {
        double wrong = share_of_wrong_rows(reference, &found.tensors[i], &expected.tensors[i],
                                           workload->tolerance);
        if (wrong > (workload->tolerance > 0 ? STRAY_ROWS : 0))
            die("%s differs from the reference in %.3g%% of the rows of output %d", workload->name,
                100 * wrong, i - found.first_output);
    }
    free_outputs(&expected);
    moe_context_destroy(reference);
    return found;
}

void free_outputs(const operands *data) {
    for (int i = data->first_output; i < data->count; i++)
        free(data->tensors[i].data);
}
