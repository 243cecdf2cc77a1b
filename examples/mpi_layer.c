/* Expert parallelism: each MPI rank owns a share of the experts and of the tokens. Rows travel to
 * the rank of their expert and back, and the result is checked against one process's.
 *
 *     mpiexec -n 4 moeops-mpi-layer */
#include <math.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/demo.h"

enum {
    TOKENS = 32,
    TOP_K = 2,
    EXPERTS = 8,
    HIDDEN = 128,
    WIDTH = 64,
    SLOTS = TOKENS * TOP_K,
    MAX_RANKS = EXPERTS,
};

/* moe_layer and moe_token_unpermute may round the weighted sum differently. */
#define FUSED_TOLERANCE 1e-6

typedef struct rank_state {
    MPI_Comm comm;
    int rank, ranks;
    int held; /* rank r has the experts from r * held on */
    moe_context *ctx;
    moe_experts *experts;
} rank_state;

/* One side of an all-to-all: how many rows each rank has in the buffer, and where they start. */
typedef struct row_split {
    int counts[MAX_RANKS], starts[MAX_RANKS], total;
} row_split;

static void add_up(row_split *split, int ranks) {
    for (int r = 0; r < ranks; r++) {
        split->starts[r] = split->total;
        split->total += split->counts[r];
    }
}

/* A row is `width` elements. MPI's default error handler ends the job, so no call is checked. */
static void exchange(MPI_Comm comm, const void *from, const row_split *sent, void *to,
                     const row_split *received, MPI_Datatype element, int width) {
    MPI_Datatype row;
    MPI_Type_contiguous(width, element, &row);
    MPI_Type_commit(&row);
    MPI_Alltoallv(from, sent->counts, sent->starts, row, to, received->counts, received->starts,
                  row, comm);
    MPI_Type_free(&row);
}

/* Replaces each row by its expert's result. Rows arrive grouped by sender, so they are sorted by
 * expert for the FFN, then put back. A count of 0 needs no special case. */
static void run_experts(const rank_state *self, float *rows, const int32_t *ids, int count) {
    static float sorted[SLOTS * HIDDEN], results[SLOTS * HIDDEN];
    static int32_t row_map[SLOTS], cum_count[EXPERTS];

    moe_token_permute_args permute = {.tokens = MOE_TENSOR(rows, count, HIDDEN),
                                      .expert_ids = MOE_TENSOR(ids, count),
                                      .permuted = MOE_TENSOR(sorted, count, HIDDEN),
                                      .row_map = MOE_TENSOR(row_map, count),
                                      .cum_count = MOE_TENSOR(cum_count, self->held)};
    must(self->ctx, moe_token_permute(self->ctx, &permute));

    moe_expert_ffn_args ffn = {.experts = self->experts,
                               .x = permute.permuted,
                               .cum_count = permute.cum_count,
                               .out = MOE_TENSOR(results, count, HIDDEN)};
    must(self->ctx, moe_expert_ffn(self->ctx, &ffn));

    moe_token_unpermute_args unpermute = {
        .permuted = ffn.out, .row_map = permute.row_map, .out = permute.tokens};
    must(self->ctx, moe_token_unpermute(self->ctx, &unpermute));
}

/* The layer on this rank's tokens; all ranks call it together. Returns the rows that came here. */
static int parallel_layer(const rank_state *self, const token_batch *mine, float *out) {
    static float rows[SLOTS * HIDDEN], guest_rows[SLOTS * HIDDEN];
    static int32_t row_ids[SLOTS], guest_ids[SLOTS], pos[SLOTS], row_map[SLOTS];
    static int32_t counts[EXPERTS], cum_count[EXPERTS];
    int64_t slots = mine->tokens * TOP_K;
    moe_tensor ids = MOE_TENSOR(mine->ids, mine->tokens, TOP_K);

    moe_expert_count_args count = {.expert_ids = ids,
                                   .counts = MOE_TENSOR(counts, EXPERTS),
                                   .cum_count = MOE_TENSOR(cum_count, EXPERTS)};
    must(self->ctx, moe_expert_count(self->ctx, &count));
    row_split sent = {0}, received = {0};
    for (int e = 0; e < EXPERTS; e++)
        sent.counts[e / self->held] += counts[e];
    MPI_Alltoall(sent.counts, 1, MPI_INT, received.counts, 1, MPI_INT, self->comm);
    add_up(&sent, self->ranks);
    add_up(&received, self->ranks);

    /* Sorted by expert is also sorted by rank, so the permuted rows are the send buffer. */
    moe_token_permute_args permute = {.tokens = MOE_TENSOR(mine->x, mine->tokens, HIDDEN),
                                      .expert_ids = ids,
                                      .permuted = MOE_TENSOR(rows, slots, HIDDEN),
                                      .row_map = MOE_TENSOR(row_map, slots)};
    must(self->ctx, moe_token_permute(self->ctx, &permute));

    /* pos gives each row's slot, and so its expert, which travels in its owner's numbering. */
    moe_assign_pos_args assign = {
        .expert_ids = ids, .cum_count = count.cum_count, .pos = MOE_TENSOR(pos, slots)};
    must(self->ctx, moe_assign_pos(self->ctx, &assign));
    for (int i = 0; i < sent.total; i++)
        row_ids[i] = mine->ids[pos[i]] % self->held;

    exchange(self->comm, row_ids, &sent, guest_ids, &received, MPI_INT32_T, 1);
    exchange(self->comm, rows, &sent, guest_rows, &received, MPI_FLOAT, HIDDEN);
    run_experts(self, guest_rows, guest_ids, received.total);
    exchange(self->comm, guest_rows, &received, rows, &sent, MPI_FLOAT, HIDDEN);

    moe_token_unpermute_args unpermute = {.permuted = permute.permuted,
                                          .row_map = permute.row_map,
                                          .weights = MOE_TENSOR(mine->weights, mine->tokens, TOP_K),
                                          .out = MOE_TENSOR(out, mine->tokens, HIDDEN)};
    must(self->ctx, moe_token_unpermute(self->ctx, &unpermute));
    return received.total;
}

static void require_within(double tolerance, const char *whose, const float *found,
                           const float *wanted) {
    double error = relative_error(found, wanted, (int64_t)TOKENS * HIDDEN);
    if (isnan(error) || error > tolerance)
        die("the result differs from %s by %.1e", whose, error);
}

/* Runs the batch across the ranks. Rank 0 gathers the result, and dies unless it equals what it
 * computes alone, and agrees with moe_layer. */
static void check(const char *label, const rank_state *self, const rank_state *alone,
                  const token_batch *batch) {
    static float out[TOKENS * HIDDEN], found[TOKENS * HIDDEN], wanted[TOKENS * HIDDEN];
    token_batch mine = *batch;
    mine.tokens = TOKENS / self->ranks;
    int64_t first = self->rank * mine.tokens;
    mine.x += first * HIDDEN;
    mine.ids += first * TOP_K;
    mine.weights += first * TOP_K;

    int rows = parallel_layer(self, &mine, out), rows_of[MAX_RANKS];
    int floats = (int)mine.tokens * HIDDEN;
    MPI_Gather(&rows, 1, MPI_INT, rows_of, 1, MPI_INT, 0, self->comm);
    MPI_Gather(out, floats, MPI_FLOAT, found, floats, MPI_FLOAT, 0, self->comm);
    if (self->rank != 0)
        return;

    parallel_layer(alone, batch, wanted);
    require_within(0, "one process's", found, wanted);
    batch_run(alone->ctx, alone->experts, batch, MOE_PRECISION_FAST, wanted);
    require_within(FUSED_TOLERANCE, "moe_layer's", found, wanted);
    printf("%s: the ranks receive", label);
    for (int r = 0; r < self->ranks; r++)
        printf(" %d", rows_of[r]);
    printf(" rows, and the result equals one process's\n");
}

static moe_weight generate_weight(int64_t n, int64_t k) {
    float *values = allocate(n * k, sizeof *values);
    for (int64_t i = 0; i < n * k; i++)
        values[i] = random_gaussian() / sqrtf((float)k);
    return (moe_weight){.data = MOE_TENSOR(values, n, k)};
}

/* Takes this process's share of the banks, among the ranks of comm. */
static rank_state join(MPI_Comm comm, moe_context *ctx, const moe_expert_bank *banks) {
    rank_state self = {.comm = comm, .ctx = ctx};
    MPI_Comm_rank(comm, &self.rank);
    MPI_Comm_size(comm, &self.ranks);
    if (EXPERTS % self.ranks != 0)
        die("%d ranks cannot share %d experts evenly", self.ranks, EXPERTS);
    self.held = EXPERTS / self.ranks;
    self.experts = create_swiglu(ctx, banks + (ptrdiff_t)self.rank * self.held, self.held);
    return self;
}

int main(int argc, char **argv) {
    int thread_level;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &thread_level);
    moe_context *ctx = create_context(NULL);

    /* Every rank generates the same model and batch, as if it mapped the same files. Outside the
     * check, it computes with its own share alone. */
    moe_expert_bank banks[EXPERTS] = {0};
    for (int e = 0; e < EXPERTS; e++) {
        banks[e].gate_up = generate_weight((int64_t)2 * WIDTH, HIDDEN);
        banks[e].down = generate_weight(HIDDEN, WIDTH);
    }
    rank_state self = join(MPI_COMM_WORLD, ctx, banks), alone = join(MPI_COMM_SELF, ctx, banks);
    token_batch batch = batch_create(TOKENS, HIDDEN, TOP_K);

    batch_route(ctx, &batch, EXPERTS);
    check("as routed", &self, &alone, &batch);

    for (int slot = 0; slot < SLOTS; slot++)
        if (batch.ids[slot] >= EXPERTS - self.held)
            batch.ids[slot] = -1;
    check("last rank's slots dropped", &self, &alone, &batch);

    batch_destroy(&batch);
    moe_experts_destroy(alone.experts);
    moe_experts_destroy(self.experts);
    for (int e = 0; e < EXPERTS; e++) {
        free(banks[e].gate_up.data.data);
        free(banks[e].down.data.data);
    }
    moe_context_destroy(ctx);
    MPI_Finalize();
    return EXIT_SUCCESS;
}
