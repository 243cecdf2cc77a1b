#include "api/weight/experts.h"
#include "formats/packed_weight.h"
#include "runtime/limits.h"

/* Of a matrix's bytes at one home. With fewer, huge pages would leave too many at another. */
#define LEAST_IN_HUGE_PAGES ((int64_t)32 << 20)

size_t moe_room_for_packing(void) {
    const double room = 0.8 * moe_free_memory("");
    return room < (double)PTRDIFF_MAX ? (size_t)room : SIZE_MAX;
}

/* Packs the weight into `memory`, and leaves it describing the copy. */
static void pack(const moe_context *ctx, moe_projection *weight, void *memory) {
    moe_projection plain = *weight;
    moe_packed_header header = moe_packed_header_of(&plain);
    const int64_t bytes = moe_place_packed(&plain, memory, weight);
    if (ctx->homes > 1 && bytes < plain.experts * ctx->homes * LEAST_IN_HUGE_PAGES)
        moe_refuse_huge_pages(memory, bytes);
    /* Each part's alignment leaves a few bytes before it, at most. */
    for (int part = 0; part < MOE_PART_COUNT; part++) {
        const moe_plane *plane = &weight->first.parts[part];
        const size_t size = moe_dtype_size(plane->dtype);
        if (part != MOE_PART_DATA && size > 1)
            memset((char *)plane->data - (size - 1), 0, size - 1);
    }
    memcpy(memory, &header, sizeof header);
    moe_run_repack(ctx, &plain, weight, ctx->homes);
}

/* Checks a weight with its bias, which stays where it is, and so takes no room. */
static bool check_source(moe_call *call, const moe_weight *weight, moe_weight_use use,
                         moe_projection *source, int64_t *bytes) {
    if (!moe_check_weight(call, "weight.", weight, use, source))
        return false;
    source->first.parts[MOE_PART_BIAS] = (moe_plane){0};
    source->expert_bytes[MOE_PART_BIAS] = 0;
    *bytes = moe_place_packed(source, NULL, NULL);
    return true;
}

moe_status moe_pack_bytes(moe_context *ctx, const moe_weight *weight, size_t *bytes) {
    static const int64_t unread = 0;
    moe_call call;
    moe_call_open(&call, ctx, __func__);
    if (!weight || !bytes) {
        moe_record(&call, MOE_ERR_ARGUMENT, "%s is NULL", weight ? "bytes" : "weight");
        return moe_call_end(&call);
    }
    moe_weight anywhere = *weight;
    for (int part = 0; weight->format != MOE_FORMAT_PACKED && part < MOE_PART_COUNT; part++)
        moe_part_of(&anywhere, part)->data = (void *)&unread;
    moe_projection source;
    int64_t size;
    if (check_source(&call, &anywhere, MOE_WEIGHT_MEASURED, &source, &size))
        *bytes = (size_t)size;
    return moe_call_end(&call);
}

moe_status moe_pack(moe_context *ctx, const moe_pack_args *args) {
    moe_call call;
    moe_projection weight;
    int64_t bytes;
    if (moe_call_begin(&call, ctx, __func__, args) &&
        check_source(&call, &args->weight, MOE_WEIGHT_APPLIED, &weight, &bytes) &&
        moe_check_output(&call, "out", &args->out, MOE_ONLY(MOE_U8)) &&
        moe_check_packed_bytes(&call, "out", &args->out, bytes) &&
        moe_check_overlap(&call, NULL, NULL)) {
        moe_weight packed = {MOE_FORMAT_PACKED, .data = args->out, .bias = args->weight.bias};
        pack(ctx, &weight, args->out.data);
        if (args->packed)
            *args->packed = packed;
    }
    return moe_call_end(&call);
}

/* Takes room for a weight's scales, if it has them; with `memory`, also moves them there. */
static void own_scales(moe_projection *weight, char *memory, int64_t *total) {
    if (weight->scales.dtype == MOE_NONE)
        return;
    int64_t offset = moe_reserve(total, weight->experts, sizeof(float));
    if (!memory)
        return;
    float *copy = (float *)(memory + offset);
    for (int64_t e = 0; e < weight->experts; e++)
        copy[e] = moe_plane_float(&weight->scales, e);
    weight->scales = (moe_plane){copy, MOE_F32, 0, 1};
}

/* Returns the size of the banks when packed; with `memory`, also packs them there. */
static int64_t pack_banks(const moe_context *ctx, moe_experts *experts, moe_bank *banks,
                          char *memory) {
    int64_t total = 0;
    for (moe_bank *bank = banks; bank < banks + experts->bank_count; bank++) {
        moe_projection *weights = bank->projections;
        bool own_gate = moe_is_gated(experts) && !bank->fused;
        for (int role = own_gate ? MOE_GATE : MOE_UP; role < MOE_ROLE_COUNT; role++) {
            int64_t offset = moe_reserve(&total, moe_place_packed(&weights[role], NULL, NULL), 1);
            if (memory)
                pack(ctx, &weights[role], memory + offset);
        }
        if (memory && bank->fused) {
            moe_projection plain = weights[MOE_GATE];
            weights[MOE_GATE] = weights[MOE_UP];
            weights[MOE_GATE].outputs = plain.outputs;
            weights[MOE_GATE].scales = plain.scales;
        }
        for (int role = 0; role < MOE_ROLE_COUNT; role++)
            own_scales(&weights[role], memory, &total);
    }
    return total;
}

bool moe_pack_banks(moe_call *call, moe_experts *experts, moe_bank *banks) {
    int64_t bytes = pack_banks(call->ctx, experts, banks, NULL);
    experts->packed = moe_allocate_huge(&experts->allocator, bytes);
    if (!experts->packed)
        return MOE_FAIL(call, MOE_ERR_MEMORY,
                        "cannot allocate %" PRId64 " bytes for the packed weights", bytes);
    pack_banks(call->ctx, experts, banks, experts->packed);
    moe_plan_rows(experts, banks);
    experts->span_count = 0; /* the originals' memory may now be used for anything */
    return true;
}
