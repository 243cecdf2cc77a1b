/* The kernels are made from the rows of moe_packings, and trust each to fit its encoding. */
#include "checks.h"
#include "formats/unpacked.h"

/* The first rule that the row breaks, or NULL. */
static const char *misfit(const moe_packing *p) {
    const moe_int8_encoding *e = &moe_int8_encodings[p->encoding];
    int least = 0, most = p->kind == MOE_CODE_WINT2 ? 63 : (1 << p->bits) - 1;
    if (moe_has_table(p)) {
        if (p->bits > (p->grid.inputs == 8 ? 3 : 4))
            return "table";
        least = most = p->table[0];
        for (int code = 1; code < 1 << p->bits; code++) {
            least = (int)moe_min(least, p->table[code]);
            most = (int)moe_max(most, p->table[code]);
        }
    }
    if (least - p->zero < -e->max_weight || most - p->zero >= e->max_weight)
        return "range";
    bool is_multiple =
        p->zero % e->zero == 0 && __builtin_popcount((unsigned)(p->zero / e->zero)) == 1;
    if (p->has_minimum ? p->zero != 0 : !is_multiple)
        return "zero";
    if (p->factor == MOE_FACTOR_COLUMN || p->factor == MOE_FACTOR_TENSOR
            ? p->block != 0
            : p->block < e->group || MOE_CHUNK % p->block != 0)
        return "block";
    moe_unpacked pieces;
    if (p->block && MOE_CHUNK / p->block * moe_factor_bytes(p) > (int64_t)sizeof pieces.factors[0])
        return "factors";
    return NULL;
}

void each_packing_fits_its_encoding(void) {
    for (int id = 0; id < MOE_PACKING_COUNT; id++)
        if (misfit(&moe_packings[id]))
            fail_msg("Packing %d has the wrong %s", id, misfit(&moe_packings[id]));
}

void misfit_packings_are_noticed(void) {
    /* Five bits and no zero reach 31, and the encoding takes 15. */
    moe_packing p = *MOE_PACKING(LINEAR4_K);
    p.bits = 5;
    assert_string_equal(misfit(&p), "range");

    /* The encoding's zero is 8. */
    p = *MOE_PACKING(LINEAR4);
    p.bits = 3;
    p.zero = 4;
    assert_string_equal(misfit(&p), "zero");

    /* 256 / 16 factors of two bytes are 32, and there is room for 16. */
    p = *MOE_PACKING(LINEAR6_K);
    p.block = 16;
    assert_string_equal(misfit(&p), "factors");
}
