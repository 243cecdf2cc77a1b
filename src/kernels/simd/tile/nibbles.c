/* FP4, INT4, GPTQ and AWQ in place. Any number of rows goes through a panel. */
#include "kernels/simd/tile/group_terms.h"

#define UNIT_WORDS (MOE_UNIT / 8)

typedef struct scratch {
    int8_panel panel;
    uint8_t edge[LANES][MOE_CHUNK / 2];
} scratch;

_Static_assert(sizeof(scratch) <= MOE_MATMUL_SCRATCH_BYTES, "the kernel's scratch is too small");

/* A word has eight inputs in order, from its lowest nibble up. */
MOE_INLINE void put_words(const moe_packing *p, const vu words[UNIT_WORDS], panel_unit *unit,
                          int64_t v) {
    UNROLL
    for (int i = 0; i < 2 * UNIT_WORDS; i++) {
        vu quad = i % 2 ? words[i / 2] >> 16 : words[i / 2] & 0xffff;
        quad = (quad | quad << 8) & 0x00ff00ff;
        quad = (quad | quad << 4) & 0x0f0f0f0f;
        put_quad(format_of(p), unit, 4 * i, v,
                 (vi)(p->kind == MOE_CODE_TABLE ? vu8_look_up(p->table, quad) : quad));
    }
}

/* Each of these fills one vector of the panel, with the columns from that one on. */

MOE_INLINE void decode_rows(const moe_packing *p, const moe_matrix *matrix, int64_t column,
                            moe_range inputs, scratch *memory, int64_t v) {
    const moe_plane *data = &matrix->parts[MOE_PART_DATA];
    const int64_t bytes = (inputs.end - inputs.begin) / 2;
    int64_t stride = data->row_stride * moe_element_size(data->dtype);
    const uint8_t *first = (const uint8_t *)data->data + column * stride + inputs.begin / 2;
    if (column + LANES > matrix->n) {
        for (int64_t c = 0; c < LANES; c++)
            memcpy(memory->edge[c], first + moe_min(c, matrix->n - column - 1) * stride,
                   (size_t)bytes);
        first = (const uint8_t *)memory->edge;
        stride = sizeof memory->edge[0];
    }
    for (int64_t u = 0; u < bytes / 16; u++) {
        vu words[UNIT_WORDS];
        load_columns(first + 16 * u, stride, words);
        put_words(p, words, &memory->panel.units[u], v);
    }
}

MOE_INLINE void decode_gptq(const moe_packing *p, const moe_matrix *matrix, int64_t column,
                            moe_range inputs, scratch *memory, int64_t v) {
    const moe_plane data = matrix->parts[MOE_PART_DATA];
    const int64_t count = matrix->n - column;
    for (int64_t u = 0; u < (inputs.end - inputs.begin) / MOE_UNIT; u++) {
        vu words[UNIT_WORDS];
        UNROLL
        for (int64_t i = 0; i < UNIT_WORDS; i++) {
            const int64_t at = (inputs.begin / 8 + u * UNIT_WORDS + i) * data.row_stride + column;
            moe_prefetch((const uint32_t *)data.data + at, (int64_t)4 * MOE_CACHE_LINE);
            words[i] = (vu)vf_load_some(MOE_F32, data.data, at, count);
        }
        put_words(p, words, &memory->panel.units[u], v);
    }
}

MOE_INLINE void decode_awq(const moe_packing *p, const moe_matrix *matrix, int64_t column,
                           moe_range inputs, scratch *memory, int64_t v) {
    const int64_t stride = matrix->parts[MOE_PART_DATA].row_stride;
    const uint32_t *words = (const uint32_t *)matrix->parts[MOE_PART_DATA].data +
                            inputs.begin * stride + column / MOE_WORD_NIBBLES;
    const int64_t count = inputs.end - inputs.begin;
    const int64_t second = LANES > MOE_WORD_NIBBLES && column + MOE_WORD_NIBBLES < matrix->n;
    for (int64_t i = 0; column % ((int64_t)2 * MOE_CACHE_LINE) == 0 && i < count; i++)
        moe_prefetch(words + i * stride, MOE_CACHE_LINE);
    for (int64_t first = 0; first < count; first += MOE_UNIT) {
        UNROLL
        for (int input = 0; input < MOE_UNIT; input += 4) {
            vu quad = {0};
            UNROLL
            for (int i = 0; i < 4; i++) {
                const uint32_t *row = words + (first + input + i) * stride;
                quad |= nibbles_across(MOE_NIBBLES_EVENS_FIRST, column, row[0], row[second])
                        << 8 * i;
            }
            put_quad(format_of(p), &memory->panel.units[first / MOE_UNIT], input, v, (vi)quad);
        }
    }
}

static void decode(const moe_matrix *matrix, moe_layout layout, int64_t column, moe_range inputs,
                   scratch *memory, int64_t v) {
    if (layout == MOE_LAYOUT_AWQ)
        decode_awq(MOE_PACKING(GROUPED4_ZEROS), matrix, column, inputs, memory, v);
    else if (layout == MOE_LAYOUT_GPTQ)
        decode_gptq(MOE_PACKING(GROUPED4_ZEROS), matrix, column, inputs, memory, v);
    else if (layout == MOE_LAYOUT_FP4)
        decode_rows(MOE_PACKING(E2M1), matrix, column, inputs, memory, v);
    else if (matrix->packing == MOE_PACKING_GROUPED4)
        decode_rows(MOE_PACKING(GROUPED4), matrix, column, inputs, memory, v);
    else
        decode_rows(MOE_PACKING(GROUPED4_ZEROS), matrix, column, inputs, memory, v);
}

/* Panels are taken in the order of memory. Either way, each column meets its chunks in order. */
static void run(moe_layout layout, moe_panel_multiplier *multiply, const moe_matmul_job *job) {
    const moe_matrix *matrix = job->matrix;
    const moe_plane *data = &matrix->parts[MOE_PART_DATA];
    const int8_format f = format_of(&moe_packings[matrix->packing]);
    const bool k_major = layout == MOE_LAYOUT_GPTQ || layout == MOE_LAYOUT_AWQ;
    const int64_t chunks = moe_ceil_div(matrix->k, MOE_CHUNK);
    const int64_t panels = moe_ceil_div(job->columns, PANEL_COLUMNS);
    const int64_t row_bytes = data->row_stride * moe_element_size(data->dtype);
    scratch *memory = job->scratch;
    moe_clear_results(job);
    for (int64_t outer = 0; outer < (k_major ? chunks : panels); outer++)
        for (int64_t inner = 0; inner < (k_major ? panels : chunks); inner++) {
            panel_place place = {
                .inputs = moe_first_of((k_major ? outer : inner) * MOE_CHUNK, MOE_CHUNK, matrix->k),
                .column = (k_major ? inner : outer) * PANEL_COLUMNS};
            const int64_t column = job->first + place.column;
            if (!k_major) { /* the next panel's rows */
                place.upcoming_bytes = MOE_CHUNK / 2 * PANEL_COLUMNS;
                place.upcoming =
                    moe_hint_address(moe_hint_address(data->data, inner * place.upcoming_bytes),
                                     moe_saturating_mul(column + PANEL_COLUMNS, row_bytes));
            }
            for (int64_t v = 0; v < PANEL_VECTORS; v++)
                decode(matrix, layout, column_within(matrix, column + v * LANES), place.inputs,
                       memory, v);
            ISA_NAME(put_group_terms)(matrix, column, place.inputs, &memory->panel);
            multiply(f, job, &memory->panel, &place);
        }
}

#define LAYOUTS(ROW) ROW(FP4) ROW(INT4) ROW(GPTQ) ROW(AWQ)

#define DEFINE_KERNELS(name)                                                                       \
    static void run_fast_##name(const moe_matmul_job *job) {                                       \
        run(MOE_LAYOUT_##name, job->multiply_panel, job);                                          \
    }                                                                                              \
    static void run_exact_##name(const moe_matmul_job *job) {                                      \
        run(MOE_LAYOUT_##name, ISA_NAME(multiply_panel_exactly), job);                             \
    }
LAYOUTS(DEFINE_KERNELS)

#define INSTALL_KERNELS(name)                                                                      \
    kernels->matmul[MOE_PRECISION_FAST][MOE_LAYOUT_##name] =                                       \
        (moe_matmul){MOE_ENCODING_INT8_BY_32, run_fast_##name};                                    \
    kernels->matmul[MOE_PRECISION_EXACT][MOE_LAYOUT_##name] =                                      \
        (moe_matmul){MOE_ENCODING_F32, run_exact_##name};

void INSTALL(moe_kernels *kernels) {
    LAYOUTS(INSTALL_KERNELS)
}
