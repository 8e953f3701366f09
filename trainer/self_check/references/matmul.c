#include <stdlib.h>

#include "common/alloc.h"
#include "trainer/self_check/references/reference.h"

enum { SAMPLED = 12 }; /* This many rows are checked, in as many columns. */

static int alignment_of(const void *data) {
    uintptr_t bits = (uintptr_t)data | DP_ALIGNMENT;
    return (int)(bits & -bits);
}

/* `outer` is the operand's size that is not k: m or n. */
static dp_test_tensor *operand(dp_fixture *f, const char *name, const dp_matmul_args *a,
                               dp_operand *real, bool runs_along_k, int64_t outer) {
    /* Tensor cores cut their sums off where they should round, which over a long k could hide a
     * missing term. Products of 32nds add up exactly. Plain FP32 gets all its bits instead. */
    bool uses_tensor_cores = real->dtype != DP_F32 || f->device->uses_tf32;
    dp_test_tensor *s =
        dp_fixture_seed(f, name, DP_ROLE_INPUT, real->data, real->dtype,
                        (runs_along_k ? outer : a->k) * real->stride,
                        (dp_seeding){-1, 1, .step = uses_tensor_cores ? 0x1p-5 : 0});
    real->data = s->data;
    return s;
}

static void gather(const dp_test_tensor *s, int64_t stride, bool runs_along_k, int64_t outer,
                   int64_t k, float *out) {
    for (int64_t i = 0; i < k; i++)
        out[i] = (float)dp_given(s, runs_along_k ? outer * stride + i : i * stride + outer);
}

void dp_verify_matmul(dp_fixture *f, dp_matmul_args a) {
    if (!dp_fixture_begin(f,
                          "matmul %s %" PRId64 " x %" PRId64 " x %" PRId64
                          " %c%c into %s%s%s, aligned to %d/%d/%d/%d",
                          f->device->uses_tf32 ? "tf32" : dp_type_label(a.a.dtype), a.m, a.n, a.k,
                          "NT"[a.a.transposed], "NT"[a.b.transposed], dp_type_label(a.c.dtype),
                          dp_if(a.bias, ", with a bias"), dp_if(a.accumulate, ", accumulating"),
                          alignment_of(a.a.data), alignment_of(a.b.data), alignment_of(a.c.data),
                          alignment_of(a.bias)))
        return;
    const dp_test_tensor *left = operand(f, "a", &a, &a.a, !a.a.transposed, a.m);
    const dp_test_tensor *right = operand(f, "b", &a, &a.b, a.b.transposed, a.n);
    const dp_test_tensor *bias = dp_fixture_input(f, "bias", a.bias, a.c.dtype, a.n, 4);
    dp_test_tensor *c =
        a.c.dtype == DP_F32
            ? dp_fixture_gradient(f, "c", &(dp_gradient){a.c.data, a.accumulate}, a.m * a.c.stride)
            : dp_fixture_output(f, "c", a.c.data, a.c.dtype, a.m * a.c.stride);
    a.bias = bias->data;
    a.c.data = c->data;
    if (!dp_run_matmul(f, &a))
        return;
    float *columns = DP_NEW_ARRAY(float, (SAMPLED + 1) * a.k), *row = columns + SAMPLED * a.k;
    DP_FOR_SAMPLES (j, a.n, SAMPLED)
        gather(right, a.b.stride, a.b.transposed, j, a.k, columns + j_number * a.k);
    DP_FOR_SAMPLES (i, a.m, SAMPLED) {
        gather(left, a.a.stride, !a.a.transposed, i, a.k, row);
        DP_FOR_SAMPLES (j, a.n, SAMPLED) {
            dp_long_sum sum = {0};
            for (int64_t inner = 0; inner < a.k; inner++)
                dp_long_sum_add(&sum, (double)row[inner] * columns[j_number * a.k + inner]);
            /* A bias that is added on its own meets a product that is rounded already. */
            double slack = a.bias ? dp_rounding(a.c.dtype) * fabs(sum.total) : 0;
            dp_long_sum_add(&sum, dp_given(bias, j));
            dp_expect_sum(f, c, i * a.c.stride + j, sum, slack);
        }
    }
    free(columns);
}
