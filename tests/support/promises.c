#include "support/support.h"

#define MOST_THREADS 32
#define SCHEDULED_CALLS 4

typedef struct outputs {
    moe_tensor tensors[MOST_OUTPUTS];
} outputs;

static outputs snapshot(const test_call *call) {
    outputs copy;
    for (int i = 0; i < MOST_OUTPUTS; i++)
        copy.tensors[i] = copy_of(call->outputs[i]);
    return copy;
}

/* Puts back only the elements, so that a write between them shows. */
static void restore(const test_call *call, const outputs *before) {
    for (int i = 0; i < MOST_OUTPUTS; i++) {
        if (!call->outputs[i].data)
            continue;
        moe_tensor to = moe_merge_axes(&call->outputs[i]),
                   from = moe_merge_axes(&before->tensors[i]);
        moe_copy(&to, 0, &from, 0, moe_element_count(&to));
        assert_true(memcmp(to.data, from.data, span_bytes(to)) == 0);
    }
}

static void assert_outputs(const test_call *call, const outputs *wanted, double bound) {
    for (int i = 0; i < MOST_OUTPUTS; i++) {
        moe_tensor got = call->outputs[i];
        if (bound > 0 && is_real(got.dtype))
            assert_true(close_to(got, wanted->tensors[i], bound));
        else if (moe_present(&got))
            assert_true(same_bits(got, wanted->tensors[i]));
    }
}

static outputs results_of(moe_context *ctx, const test_op *op, const test_call *call,
                          const outputs *before) {
    assert_ok(ctx, op->call(ctx, call->args));
    outputs results = snapshot(call);
    restore(call, before);
    return results;
}

void assert_agrees(const test_op *op, test_call call) {
    outputs before = snapshot(&call);
    outputs wanted = results_of(reference_backend(), op, &call, &before);
    schedule plan = random_schedule((int32_t)random_int(1, 3));
    FOR_EACH_TUNED_BACKEND(ctx) {
        set_schedule(ctx, plan);
        assert_ok(ctx, op->call(ctx, call.args));
        assert_outputs(&call, &wanted, call.bound);
        restore(&call, &before);
    }
}

void agrees_with_the_reference(const void *data) {
    const random_calls *calls = data;
    for (int round = 0; round < calls->count; round++) {
        size_t mark = memory_mark();
        describe_case("call %d", round);
        assert_agrees(calls->op, calls->draw(round == calls->count - 1));
        memory_release(mark);
    }
}

/* Between them, the calls meet every thread count. The caller's FP mode is unusual throughout. */
static void try_schedules(const test_op *op, test_call call, int round) {
    outputs before = snapshot(&call);
    schedule plans[MOST_THREADS / SCHEDULED_CALLS];
    for (int i = 0; i < MOE_COUNT_OF(plans); i++)
        plans[i] = random_schedule(1 + round + i * SCHEDULED_CALLS);
    FOR_EACH_TUNED_BACKEND(ctx) {
        set_schedule(ctx, (schedule){0});
        outputs wanted = results_of(ctx, op, &call, &before);
        for (int i = 0; i < MOE_COUNT_OF(plans); i++) {
            describe_case("call %d, %d threads, piece_bytes %" PRId64, round, plans[i].threads,
                          plans[i].piece_bytes);
            set_schedule(ctx, plans[i]);
            set_unusual_fp_mode(true);
            assert_ok(ctx, op->call(ctx, call.args));
            assert_true(in_unusual_fp_mode());
            set_unusual_fp_mode(false);
            assert_outputs(&call, &wanted, 0);
            restore(&call, &before);
        }
    }
}

void same_bits_on_any_schedule(const void *data) {
    const random_calls *calls = data;
    for (int round = 0; round < SCHEDULED_CALLS; round++)
        try_schedules(calls->op, calls->draw(round == 1), round);
}

/* Refuses the first allocation, then the second, and so on until the call needs no more. */
static void refuse_each_allocation(moe_context *ctx, const test_op *op, const test_call *call,
                                   const outputs *before) {
    for (int64_t refused = 1;; refused++) {
        describe_case("allocation %" PRId64, refused);
        set_schedule(ctx, (schedule){.threads = 2});
        heap = (test_heap){.refused_request = refused};
        moe_status status = op->call(ctx, call->args);
        if (heap.requests < refused) {
            assert_ok(ctx, status);
            return;
        }
        assert_int_equal(status, MOE_ERR_MEMORY);
        assert_true(says(ctx, op->name, "cannot allocate * bytes of scratch"));
        assert_outputs(call, before, 0);
    }
}

void survives_a_failed_allocation(const void *data) {
    const random_calls *calls = data;
    test_call call = calls->draw(true);
    outputs before = snapshot(&call);
    FOR_EACH_BACKEND(ctx) {
        refuse_each_allocation(ctx, calls->op, &call, &before);
        restore(&call, &before);

        describe_case("a repeated call allocates nothing");
        heap = (test_heap){0};
        results_of(ctx, calls->op, &call, &before);
        assert_int_equal(heap.requests, 0);
    }
}
