/* Conversion, inspection, GELU and the bias gradient. */
#include "tests/unit/ops/slope.h"
#include "tests/unit/ops/suites.h"

/* Around a vector, a GPU's pack and block, and a CPU thread's chunk. */
static const int counts[] = {1, 7, 8, 17, 259, 2056, 8219};

static real gelu_tanh(real x, real *inner_slope) {
    real scale = rounded(sqrt(2 / M_PI), 0), square = times(rounded(0.044715, 0), times(x, x));
    *inner_slope = times(scale, plus(exact(1), times(exact(3), square)));
    return hyperbolic_tangent(times(scale, times(x, plus(exact(1), square))));
}

static real gelu_of(real x) {
    real unused;
    return times(exact(x.value / 2), plus(exact(1), gelu_tanh(x, &unused)));
}

static real gelu_slope_of(real x) {
    real inner_slope, t = gelu_tanh(x, &inner_slope);
    real tanh_slope = times(minus(exact(1), times(t, t)), inner_slope);
    return times(exact(0.5), plus(plus(exact(1), t), times(x, tanh_slope)));
}

/* It starts with values where exp overflows or vanishes. */
static tensor draw_gelu_input(dp_dtype dtype, int64_t count) {
    const double extremes[] = {-100, 100, -12, 12, 0};
    tensor x = normal_tensor(dtype, count, 0, 2);
    for (int i = 0; count > DP_COUNT(extremes) && i < DP_COUNT(extremes); i++)
        set_element(x, i, extremes[i]);
    return x;
}

static tensor mapped(void (*kernel)(dp_device *, const dp_map_args *), tensor in, dp_dtype dtype) {
    tensor out = poisoned(dtype, in.count);
    kernel(device, &(dp_map_args){dtype, in.count, in.data, out.data});
    return out;
}

static void convert_gives_the_nearest_value(void) {
    FOR_EACH_DTYPE(dtype) {
        for (int i = 0; i < DP_COUNT(counts); i++) {
            begin_case("%s, %d elements", dtype_name(dtype), counts[i]);
            tensor in = normal_tensor(DP_F32, counts[i], 0, 100);
            EXPECT(mapped(device->kernels.convert, in, dtype), exact_values(in));
        }
    }
}

static void convert_rounds_ties_to_even_and_keeps_nan(void) {
    /* The last two are NaNs that plain rounding would carry into infinity and zero. */
    const uint32_t bits[] = {0x3f808000, 0x3f818000, 0x3f808001, 0xbf817fff,
                             0x7f7fffff, 0xff800000, 0x7f800001, 0x7fffffff};
    const double in_bf16[] = {1, 0x1.04p0, 0x1.02p0, -0x1.02p0, INFINITY, -INFINITY};
    const double in_fp16[] = {0x1.01p0, 0x1.03p0, 0x1.01p0, -0x1.03p0, INFINITY, -INFINITY};
    FOR_EACH_DTYPE(dtype) {
        begin_case("%s", dtype_name(dtype));
        tensor in = {DP_F32, DP_COUNT(bits), copy_on_device(bits, sizeof bits)};
        const double *got = download(mapped(device->kernels.convert, in, dtype));
        const double *wanted = dtype == DP_BF16  ? in_bf16
                               : dtype == DP_F16 ? in_fp16
                                                 : download(in);
        for (int i = 0; i < DP_COUNT(bits); i++)
            CHECK_THAT(i < DP_COUNT(in_bf16) ? got[i] == wanted[i] : isnan(got[i]), "%#x became %a",
                       bits[i], got[i]);
    }
}

/* Ties, subnormal numbers and overflow, against the host's conversion. */
static void convert_to_fp16_is_exact_at_every_magnitude(void) {
    begin_case("2^-27 to 2^17");
    tensor in = poisoned(DP_F32, INT64_C(45) * 64);
    for (int i = 0; i < in.count; i++)
        in.values[i] = ldexp((i % 2 ? -1 : 1) *
                                 (i % 64 < 8 ? 8191 - i % 64 : 4096 + (int)(draw_bits() % 4096)),
                             i / 64 - 39);
    upload(in);
    tensor half = mapped(device->kernels.convert, in, DP_F16);
    const double *got = download(half);
    for (int i = 0; i < in.count; i++)
        CHECK_THAT(got[i] == dp_f16_to_float(dp_float_to_f16((float)in.values[i])), "%a became %a",
                   in.values[i], got[i]);
}

static void inspect_flags_the_samples_that_are_not_finite(void) {
    const double bad[] = {NAN, INFINITY, -INFINITY};
    FOR_EACH_DTYPE(dtype) {
        for (int i = 0; i < DP_COUNT(counts); i++) {
            begin_case("%s, %d elements", dtype_name(dtype), counts[i]);
            tensor values = normal_tensor(dtype, INT64_C(4) * counts[i], 0, 100);
            set_element(values, counts[i], bad[i % 3]);
            set_element(values, values.count - 1, bad[(i + 1) % 3]);
            int32_t flags[4] = {0}, *on_device = copy_on_device(flags, sizeof flags);
            device->kernels.inspect(
                device, &(dp_inspect_args){dtype, 4, counts[i], values.data, on_device});
            read_device(flags, on_device, sizeof flags);
            CHECK(!flags[0] && flags[1] && !flags[2] && flags[3]);
        }
    }
}

/* On a GPU several blocks then set one flag, and the simulator stops them if they race. */
static void inspect_flags_a_sample_that_is_all_nan(void) {
    const int count = 2000;
    int32_t flag = 0, *on_device = copy_on_device(&flag, sizeof flag);
    tensor values = poisoned(DP_F32, count);
    device->kernels.inspect(device, &(dp_inspect_args){DP_F32, 1, count, values.data, on_device});
    read_device(&flag, on_device, sizeof flag);
    CHECK_INT(flag, 1);
}

static void gelu_matches_the_tanh_form(void) {
    FOR_EACH_DTYPE(dtype) {
        for (int i = 0; i < DP_COUNT(counts); i++) {
            begin_case("%s, %d elements", dtype_name(dtype), counts[i]);
            tensor in = draw_gelu_input(dtype, counts[i]);
            real *wanted = HOST_ARRAY(real, in.count);
            for (int64_t at = 0; at < in.count; at++)
                wanted[at] = gelu_of(element(in, at));
            EXPECT(mapped(device->kernels.gelu, in, dtype), wanted);
        }
    }
}

/* `gelu_input` may be zeroed. */
static void bias_backward(tensor d_out, tensor gelu_input, tensor d_bias, bool accumulate) {
    int64_t width = d_bias.count, rows = d_out.count / width;
    dp_bias_backward_args args = {
        .dtype = d_out.dtype,
        .rows = rows,
        .width = width,
        .d_out = d_out.data,
        .gelu_input = gelu_input.data,
        .d_bias = {d_bias.data, accumulate},
        .workspace = poisoned_block(dp_column_sums_workspace(rows, width)),
    };
    device->kernels.bias_backward(device, &args);
}

static void check_bias_backward(dp_dtype dtype, int rows, int width, bool gelu, bool accumulate) {
    begin_case("%s %dx%d, gelu %d, accumulate %d", dtype_name(dtype), rows, width, gelu,
               accumulate);
    tensor d_out = normal_tensor(dtype, (int64_t)rows * width, 0, 1);
    tensor x = gelu ? draw_gelu_input(dtype, d_out.count) : (tensor){0};
    tensor d_bias = gradient_tensor(width, accumulate);
    bias_backward(d_out, x, d_bias, accumulate);
    real *wanted = exact_values(d_out);
    series *sums = HOST_ARRAY(series, width);
    for (int64_t i = 0; i < d_out.count; i++) {
        if (gelu)
            wanted[i] = times(wanted[i], gelu_slope_of(element(x, i)));
        add_term(&sums[i % width], wanted[i]);
    }
    EXPECT(d_out, wanted);
    EXPECT_SUMS(d_bias, sums, accumulate);
}

static void bias_backward_matches_the_reference(void) {
    /* One partial sum, several uneven ones, and several blocks of columns at either pack size. */
    const int shapes[][2] = {{1, 1}, {5, 7}, {64, 16}, {65, 37}, {199, 8}, {67, 264}};
    FOR_EACH_DTYPE(dtype) {
        for (int i = 0; i < DP_COUNT(shapes); i++) {
            for (int options = 0; options < 4; options++)
                check_bias_backward(dtype, shapes[i][0], shapes[i][1], options & 1, options & 2);
        }
    }
    check_bias_backward(DP_F32, 64 * 1024 + 71, 3, false, false); /* The most partial sums. */
}

typedef struct {
    tensor x, bias, d_out;
} biased_gelu;

static real evaluate_biased_gelu(const void *context) {
    const biased_gelu *g = context;
    const double *x = download(g->x), *bias = download(g->bias);
    tensor in = poisoned(DP_F32, g->x.count);
    for (int64_t i = 0; i < in.count; i++)
        in.values[i] = x[i] + bias[i % g->bias.count];
    upload(in);
    return weighted_sum(mapped(device->kernels.gelu, in, DP_F32), g->d_out);
}

static void bias_backward_matches_finite_differences(void) {
    const int64_t rows = 67, width = 13;
    FOR_EACH_DTYPE(dtype) {
        begin_case("%s", dtype_name(dtype));
        tensor x = normal_tensor(dtype, rows * width, 0, 2), d_bias = poisoned(DP_F32, width);
        tensor d_x = normal_tensor(dtype, rows * width, 0, 1);
        biased_gelu g = {converted(x, DP_F32), normal_tensor(DP_F32, width, 0, 0), d_x};
        objective f = {evaluate_biased_gelu, &g};
        bias_backward(d_x, x, d_bias, false);
        EXPECT_SLOPE(f, g.x, d_x, dtype);
        EXPECT_SLOPE(f, g.bias, d_bias, DP_F32);
    }
}

static void gelu_keeps_nan_in_both_directions(void) {
    FOR_EACH_DTYPE(dtype) {
        begin_case("%s", dtype_name(dtype));
        tensor x = normal_tensor(dtype, 33, 0, 1), d_bias = poisoned(DP_F32, 11);
        set_element(x, 13, NAN);
        set_element(x, 14, INFINITY);
        set_element(x, 15, -INFINITY);
        const double *out = download(mapped(device->kernels.gelu, x, dtype));
        CHECK(isnan(out[13]) && isfinite(out[12]) && out[14] == INFINITY && !isfinite(out[15]));
        bias_backward(normal_tensor(dtype, 33, 0, 1), x, d_bias, false);
        const double *sums = download(d_bias);
        CHECK(isnan(sums[2]) && isfinite(sums[1]) && !isfinite(sums[3]) && !isfinite(sums[4]));
    }
}

const test_suite elementwise_suite =
    SUITE("elementwise", TEST(convert_gives_the_nearest_value),
          TEST(convert_rounds_ties_to_even_and_keeps_nan),
          TEST(convert_to_fp16_is_exact_at_every_magnitude),
          TEST(inspect_flags_the_samples_that_are_not_finite),
          TEST(inspect_flags_a_sample_that_is_all_nan), TEST(gelu_matches_the_tanh_form),
          TEST(bias_backward_matches_the_reference), TEST(bias_backward_matches_finite_differences),
          TEST(gelu_keeps_nan_in_both_directions));
