#include <sanitizer/asan_interface.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "fuzz/trial.h"

/* Copies of an operand's memory. */
typedef struct record {
    char *before, *wanted;
} record;

static void require(bool condition, const trial *t, const moe_context *ctx, const char *fault) {
    if (condition)
        return;
    fprintf(stderr, "%s on %s: %s. Its message: \"%s\"\n", t->op->name, current_backend(), fault,
            moe_last_error(ctx));
    abort();
}

static char *copy_memory(const operand *o) {
    return o->bytes ? memcpy(malloc(o->bytes), o->memory, o->bytes) : NULL;
}

static moe_tensor view_of(const operand *o, char *copy) {
    moe_tensor view = *o->tensor;
    view.data = copy;
    return view;
}

/* Covers the rest of the memory's first and last pages. A guard page follows those. */
static void guard(const operand *o, bool on) {
    void (*mark)(const volatile void *, size_t) =
        on ? __asan_poison_memory_region : __asan_unpoison_memory_region;
    size_t page = (size_t)sysconf(_SC_PAGESIZE), front = (uintptr_t)o->memory % page;
    size_t back = -(front + o->bytes) % page;
    if (front > 0)
        mark(o->memory - front, front);
    if (back > 0)
        mark(o->memory + o->bytes, back);
}

static bool written(const operand *o) {
    return o->role != READ && moe_present(o->tensor) && moe_element_count(o->tensor) > 0;
}

static int64_t differing_rows(moe_tensor got, moe_tensor wanted) {
    int64_t rows = 0, k = got.shape[1];
    for (int64_t row = 0; row < got.shape[0]; row++) {
        bool differs = false;
        for (int64_t i = row * k; i < (row + 1) * k; i++)
            differs |= get(&got, i) != get(&wanted, i);
        rows += differs;
    }
    return rows;
}

/* Terms are about 1, and a lone sum of them may cancel: so the norm counts as at least 1. The
 * parts of a cache that no token reaches stay NaN. */
static bool within(moe_tensor got, moe_tensor wanted, double bound) {
    if (bound == 0)
        return same_bits(got, wanted);
    bound += got.dtype == MOE_BF16 ? 0x1p-7 : 0;
    bound += got.dtype == MOE_F16 ? 0x1p-10 : 0;
    double error = 0, norm = 1;
    for (int64_t i = 0, n = moe_element_count(&got); i < n; i++) {
        double value = get(&got, i), right = get(&wanted, i);
        if (isnan(value) && isnan(right))
            continue;
        error += (value - right) * (value - right);
        norm += right * right;
    }
    if (sqrt(error / norm) <= bound)
        return true;
    fprintf(stderr, "The error of %s is %g, above %g\n", moe_shape_text(&got).chars,
            sqrt(error / norm), bound);
    return false;
}

static bool agrees(const trial *t, const record *records) {
    for (int i = 0; i < t->operand_count; i++) {
        const operand *o = &t->operands[i];
        if (!written(o) || (t->wild && o->role != MOVED))
            continue;
        moe_tensor got = *o->tensor, wanted = view_of(o, records[i].wanted);
        int64_t ties = o->role == RANKED ? differing_rows(got, wanted) : 0;
        if (ties > 0)
            return ties == 1;
        if ((o->role == MOVED && !same_bits(got, wanted)) ||
            (o->role == COMPUTED && !within(got, wanted, t->bound)))
            return false;
    }
    return true;
}

/* Puts back the outputs' elements alone, so that a write to a gap between them still shows. */
static void restore_outputs(const trial *t, record *records, bool keep) {
    for (int i = 0; keep && i < t->operand_count; i++)
        if (written(&t->operands[i]))
            records[i].wanted = copy_memory(&t->operands[i]);
    for (int i = 0; i < t->operand_count; i++) {
        const operand *o = &t->operands[i];
        moe_tensor before = view_of(o, records[i].before);
        if (written(o))
            moe_copy(o->tensor, 0, &before, 0, moe_element_count(&before));
    }
}

static bool untouched(const trial *t, const record *records) {
    for (int i = 0; i < t->operand_count; i++) {
        const operand *o = &t->operands[i];
        if (records[i].before && memcmp(o->memory, records[i].before, o->bytes) != 0)
            return false;
    }
    return true;
}

void judge(const trial *t, schedule plan) {
    record records[MOE_COUNT_OF(t->operands)] = {0};
    for (int i = 0; i < t->operand_count; i++) {
        records[i].before = copy_memory(&t->operands[i]);
        guard(&t->operands[i], true);
    }
    moe_status wanted = MOE_OK;
    FOR_EACH_BACKEND(ctx) {
        bool first = ctx == reference_backend();
        set_schedule(ctx, plan);
        moe_status status = t->op->call(ctx, t->args);
        wanted = first ? status : wanted;
        require(status == wanted, t, ctx, "the status is not the reference's");
        require((status == MOE_OK) == !moe_last_error(ctx)[0], t, ctx,
                "the message does not fit the status");
        if (status == MOE_OK) {
            require(first || agrees(t, records), t, ctx, "the result is not the reference's");
            restore_outputs(t, records, first);
        }
        require(untouched(t, records), t, ctx, "it wrote where it must not");
    }
    for (int i = 0; i < t->operand_count; i++) {
        guard(&t->operands[i], false);
        free(records[i].before);
        free(records[i].wanted);
    }
}
