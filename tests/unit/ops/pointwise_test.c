#include "tests/unit/ops/slope.h"
#include "tests/unit/ops/suites.h"

typedef struct {
    dp_pointwise_args shape;
    dropout_pair dropout;
    tensor in, addend, d_out; /* The last two have the result's type. */
} problem;

static problem draw_problem(dp_nonlinearity nonlinearity, dp_dtype from, dp_dtype to, int width,
                            double rate) {
    begin_case("nonlinearity %d, %s to %s, width %d, dropout %g", nonlinearity, dtype_name(from),
               dtype_name(to), width, rate);
    dropout_pair dropout = draw_dropout(rate);
    int64_t count = INT64_C(6) * width;
    return (problem){{2, 3, width, nonlinearity, dropout.on_device},
                     dropout,
                     normal_tensor(from, count, 0, 2),
                     normal_tensor(to, count, 0, 1),
                     normal_tensor(to, count, 0, 1)};
}

static dp_typed typed(tensor t) {
    return (dp_typed){t.data, t.dtype};
}

static tensor forward(const problem *p) {
    dp_pointwise_args args = p->shape;
    tensor out = poisoned(p->addend.dtype, p->in.count);
    args.in = typed(p->in);
    args.addend = typed(p->addend);
    args.out = typed(out);
    device->kernels.pointwise(device, &args);
    return out;
}

/* In place, as a linear layer does it. */
static tensor backward(const problem *p) {
    dp_pointwise_args args = p->shape;
    tensor gradient = converted(p->d_out, p->d_out.dtype);
    args.in = args.out = typed(gradient);
    args.at = typed(p->in);
    device->kernels.pointwise(device, &args);
    return gradient;
}

static real sigmoid(real x) {
    return over(exact(1), plus(exact(1), exponential(times(exact(-1), x))));
}

/* Its value, and its derivative. */
static real curve_at(dp_nonlinearity nonlinearity, real x, real *slope) {
    *slope = exact(nonlinearity == DP_NONLINEARITY_NONE || x.value > 0);
    if (nonlinearity == DP_NONLINEARITY_NONE || nonlinearity == DP_NONLINEARITY_RELU)
        return exact(x.value * slope->value);
    if (nonlinearity == DP_NONLINEARITY_TANH) {
        real y = hyperbolic_tangent(x);
        *slope = minus(exact(1), times(y, y));
        return y;
    }
    real a = nonlinearity == DP_NONLINEARITY_GELU ? rounded(sqrt(8 / M_PI), 0) : exact(1);
    real bend = times(times(a, rounded(nonlinearity == DP_NONLINEARITY_GELU ? 0.044715 : 0, 0)),
                      times(x, x));
    real gate = sigmoid(times(x, plus(a, bend)));
    *slope = plus(
        gate, times(times(times(x, gate), minus(exact(1), gate)), plus(a, times(exact(3), bend))));
    return times(x, gate);
}

static void check_against_reference(problem p) {
    real *out = HOST_ARRAY(real, p.in.count), *d_in = HOST_ARRAY(real, p.in.count);
    for (int64_t i = 0; i < p.in.count; i++) {
        int64_t row = i / p.shape.width;
        real slope, value = curve_at(p.shape.nonlinearity, element(p.in, i), &slope);
        real kept = exact(dropout_factor(&p.dropout, row / p.shape.length, row % p.shape.length,
                                         i % p.shape.width));
        out[i] = plus(times(value, kept), element(p.addend, i));
        d_in[i] = times(times(element(p.d_out, i), slope), kept);
    }
    EXPECT(forward(&p), out);
    EXPECT(backward(&p), d_in);
}

static void both_directions_match_the_reference(void) {
    FOR_EACH_DTYPE(dtype) {
        for (dp_nonlinearity nonlinearity = DP_NONLINEARITY_NONE;
             nonlinearity <= DP_NONLINEARITY_SILU; nonlinearity++) {
            check_against_reference(draw_problem(nonlinearity, dtype, dtype, 1, 0));
            check_against_reference(draw_problem(nonlinearity, dtype, DP_F32, 37, 0.3));
            check_against_reference(draw_problem(nonlinearity, DP_F32, dtype, 72, 0.3));
        }
    }
}

static real evaluate(const void *context) {
    const problem *p = context;
    return weighted_sum(forward(p), p->d_out);
}

static void backward_matches_finite_differences(void) {
    for (dp_nonlinearity nonlinearity = DP_NONLINEARITY_NONE; nonlinearity <= DP_NONLINEARITY_SILU;
         nonlinearity++) {
        problem p = draw_problem(nonlinearity, DP_F32, DP_F32, 13, 0.2);
        for (int64_t i = 0; nonlinearity == DP_NONLINEARITY_RELU && i < p.in.count; i++)
            p.in.values[i] += copysign(0.5, p.in.values[i]); /* Away from the corner. */
        upload(p.in);
        objective f = {evaluate, &p};
        EXPECT_SLOPE(f, p.in, backward(&p), DP_F32);
    }
}

static void bytes_count_in_255ths(void) {
    for (int width = 255; width <= 256; width++) {
        begin_case("width %d", width);
        uint8_t *bytes = HOST_ARRAY(uint8_t, width);
        real *wanted = HOST_ARRAY(real, width);
        for (int i = 0; i < width; i++) {
            bytes[i] = (uint8_t)(255 - i);
            wanted[i] = exact((float)bytes[i] / 255);
        }
        tensor out = poisoned(DP_F32, width);
        device->kernels.pointwise(
            device, &(dp_pointwise_args){1, 1, width, .in = {copy_on_device(bytes, width), DP_U8},
                                         .out = typed(out)});
        EXPECT(out, wanted);
    }
}

static void large_values_stay_finite_and_nan_stays_nan(void) {
    for (dp_nonlinearity nonlinearity = DP_NONLINEARITY_NONE; nonlinearity <= DP_NONLINEARITY_SILU;
         nonlinearity++) {
        problem p = draw_problem(nonlinearity, DP_F32, DP_F32, 5, 0);
        set_element(p.in, 0, -200);
        set_element(p.in, 1, 200);
        set_element(p.in, 2, NAN);
        const double *out = download(forward(&p)), *d_in = download(backward(&p));
        CHECK(isfinite(out[0]) && isfinite(out[1]) && isnan(out[2]));
        CHECK(isfinite(d_in[0]) && isfinite(d_in[1]));
    }
}

const test_suite pointwise_suite =
    SUITE("pointwise", TEST(both_directions_match_the_reference),
          TEST(backward_matches_finite_differences), TEST(bytes_count_in_255ths),
          TEST(large_values_stay_finite_and_nan_stays_nan));
