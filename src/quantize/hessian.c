/* All in double, since a few activations may be thousands of times the rest. */
#include "quantize/hessian.h"

#include "quantize/cholesky.h"
#include "quantize/quantizer.h"

/* Of the largest entry. With less, rounding alone could make the matrix indefinite. */
#define LEAST_DAMPING 1e-11

/* The n-th least, by Hoare's selection. */
static double select_value(double *values, int64_t count, int64_t n) {
    for (int64_t low = 0, high = count - 1; low < high;) {
        const double pivot = values[n];
        int64_t i = low, j = high;
        while (i <= j) {
            while (values[i] < pivot)
                i++;
            while (pivot < values[j])
                j--;
            if (i > j)
                break;
            const double held = values[i];
            values[i++] = values[j];
            values[j--] = held;
        }
        low = j < n ? i : low;
        high = n < i ? j : high;
    }
    return values[n];
}

double moe_damping_of(double damping, double *values, int64_t n) {
    double mean = 0;
    for (int64_t i = 0; i < n; i++)
        mean += values[i] / (double)n;
    const double median = n > 0 ? select_value(values, n, n / 2) : 0;
    return damping * (median > 0 ? median : mean);
}

static double entry_of(const moe_tensor *hessian, int64_t row, int64_t column) {
    const int64_t at = row * hessian->strides[0] + column * hessian->strides[1];
    return hessian->dtype == MOE_F64 ? ((const double *)hessian->data)[at]
                                     : ((const float *)hessian->data)[at];
}

/* Puts the lower triangle over the upper, or exchanges them. */
static void mirror(moe_square a, bool exchange) {
    for (int64_t top = 0; top < a.n; top += 8)
        for (int64_t left = 0; left <= top; left += 8)
            for (int64_t i = top; i < top + 8; i++)
                for (int64_t j = left; j < moe_min(left + 8, i); j++) {
                    const double upper = moe_row_of(a, j)[i];
                    moe_row_of(a, j)[i] = moe_row_of(a, i)[j];
                    if (exchange)
                        moe_row_of(a, i)[j] = upper;
                }
}

static void rotate_rows(moe_square a, const moe_rotation *rotation) {
    for (int64_t i = 0; i < a.n; i++) {
        double *row = moe_row_of(a, i);
        const double factor = moe_sign_at(rotation, i) / sqrt((double)rotation->block);
        for (int64_t j = 0; j < a.n; j++)
            row[j] *= factor;
    }
    for (int64_t first = 0; first < a.n; first += rotation->block)
        for (int64_t apart = 1; apart < rotation->block; apart *= 2)
            for (int64_t i = first; i < first + rotation->block; i++) {
                double *restrict low = moe_row_of(a, i);
                double *restrict high = moe_row_of(a, i | apart);
                for (int64_t j = 0; !(i & apart) && j < a.n; j++) {
                    const double sum = low[j] + high[j];
                    high[j] = low[j] - high[j];
                    low[j] = sum;
                }
            }
}

/* Scaled so that its largest entry is 1, rotated, and with its inputs in reverse order. Returns the
 * damping in that scale. */
static double load(const moe_tensor *hessian, double damping, const moe_rotation *rotation,
                   moe_square a) {
    double largest = 0;
    for (int64_t i = 0; i < a.n; i++)
        for (int64_t j = 0; j <= i; j++) {
            const double size = fabs(entry_of(hessian, i, j));
            largest = size > largest ? size : largest;
        }
    largest = largest > 0 ? largest : 1;
    for (int64_t i = 0; i < a.n; i++)
        a.values[i] = fmax(entry_of(hessian, i, i) / largest, 0);
    const double added = fmax(moe_damping_of(damping, a.values, a.n), LEAST_DAMPING);
    for (int64_t i = 0; i < a.n; i++)
        for (int64_t j = 0; j <= i; j++)
            moe_row_of(a, i)[j] = entry_of(hessian, i, j) / largest;
    mirror(a, false);
    if (rotation->block > 0) {
        rotate_rows(a, rotation);
        mirror(a, true);
        rotate_rows(a, rotation);
    }
    for (int64_t i = 0; i < a.n / 2; i++)
        for (int64_t j = 0; j < a.n; j++) {
            double *near = &moe_row_of(a, i)[j], *far = &moe_row_of(a, a.n - 1 - i)[a.n - 1 - j];
            const double held = *near;
            *near = *far;
            *far = held;
        }
    return added;
}

/* H = R R^T for the upper triangle R that is the factor in reverse order. */
static double upper_at(moe_square factor, int64_t row, int64_t column) {
    return row > column ? 0 : moe_row_of(factor, factor.n - 1 - row)[factor.n - 1 - column];
}

/* U is R with each block of columns divided by its block on the diagonal, and D_b = R_bb R_bb^T. */
static void split(moe_square r, double unit, const moe_hessian_factors *factors) {
    const int64_t joint = factors->joint;
    for (int64_t first = 0; first < r.n; first += joint) {
        for (int64_t i = first; i < first + joint; i++) {
            for (int64_t j = first; j < first + joint; j++) {
                double sum = 0;
                for (int64_t c = first; c < first + joint; c++)
                    sum += upper_at(r, i, c) * upper_at(r, j, c);
                factors->metrics[i * joint + j - first] = (float)(sum / unit);
            }
            memset(factors->intake + i * r.stride + first, 0,
                   (size_t)(r.n - first) * sizeof(float));
        }
        for (int64_t earlier = 0; earlier < first; earlier++) {
            double u[MOE_MOST_JOINT];
            for (int64_t j = 0; j < joint; j++) {
                u[j] = upper_at(r, earlier, first + j);
                for (int64_t i = 0; i < j; i++)
                    u[j] -= u[i] * upper_at(r, first + i, first + j);
                u[j] /= upper_at(r, first + j, first + j);
                factors->intake[(first + j) * r.stride + earlier] = (float)u[j];
            }
        }
    }
}

void moe_factor(moe_call *call, const moe_tensor *hessian, double damping,
                const moe_rotation *rotation, const moe_hessian_factors *factors) {
    const moe_square a = {factors->work, factors->k, factors->k + MOE_FACTOR_PADDING};
    /* No pivot is less than the damping unless the Hessian is indefinite. Its entries are at most
     * 1, so none is once the damping passes 2 K. */
    for (int raised = 0; moe_goes_on(call); raised++) {
        const double added = pow(10, raised) * load(hessian, damping, rotation, a);
        for (int64_t i = 0; i < a.n; i++)
            moe_row_of(a, i)[i] += added;
        if (moe_cholesky(call, a, added / 2)) {
            split(a, added, factors);
            return;
        }
    }
}
