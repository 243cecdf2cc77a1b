/* Where in the caches each token goes, whatever the cache mode. */
#ifndef MOE_OPS_ATTENTION_KV_PLACES_H
#define MOE_OPS_ATTENTION_KV_PLACES_H

#include "core/call.h"
#include "plans/kv.h"

/* For each token, page * page_rows + row, or -1 if it is skipped; NULL if memory runs out.
 * With `distinct`, a token whose place a later one takes is skipped too, so that the tokens may be
 * written in any order. */
const int64_t *moe_kv_places(moe_call *call, const moe_kv_plan *plan, bool distinct);

#endif
