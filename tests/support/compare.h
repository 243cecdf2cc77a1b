/* Comparisons for assert_true. Each prints what differs before it returns false. */
#ifndef MOE_TESTS_COMPARE_H
#define MOE_TESTS_COMPARE_H

#include <moeops/moeops.h>

bool is_real(moe_dtype dtype);

/* That t is exactly these values, repeated as often as they fit. NaN equals NaN. */
bool holds(moe_tensor t, int count, const double *values);

/* Element by element, at any strides. NaNs may differ in their sign and payload. */
bool same_bits(moe_tensor got, moe_tensor wanted);

/* |got - wanted| / |wanted| in the L2 norm. Zeros give 1, and a NaN gives NaN. */
double relative_error(moe_tensor got, moe_tensor wanted);

/* That the relative error is within the bound, plus one step of the dtype if that is 16 bits. */
bool close_to(moe_tensor got, moe_tensor wanted, double bound);

bool all_finite(moe_tensor t);

/* The relative error that the expert ops promise. */
double error_bound(moe_precision precision);

/* The promise is for many tokens. A few short ones scatter around it when they are rounded. */
double small_sample_bound(moe_precision precision);

/* NOLINTBEGIN(bugprone-macro-parentheses): the argument is declared */
#define FOR_EACH_PRECISION(precision)                                                              \
    for (moe_precision precision = MOE_PRECISION_FAST; precision <= MOE_PRECISION_EXACT;           \
         precision++)
/* NOLINTEND(bugprone-macro-parentheses) */

#endif
