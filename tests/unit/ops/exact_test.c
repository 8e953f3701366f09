/* Fixed-point gradients and checksums. Every comparison here is to the bit. */
#include <inttypes.h>

#include "tests/unit/ops/suites.h"
#include "tests/unit/ops/tensor.h"

enum { COUNT = 37 * DP_PARAM_BLOCK, SUM_BYTES = COUNT * sizeof(int64_t) };

static const double unit = 1 / (double)(INT64_C(1) << DP_FIXED_FRACTION_BITS);
static const float largest_limit = 1 << (62 - DP_FIXED_FRACTION_BITS);

static tensor new_flag(double value) {
    return normal_tensor(DP_F64, 1, value, 0);
}

/* Of every magnitude from well below one unit up to 2^highest. */
static tensor draw_gradients(int highest) {
    tensor gradients = poisoned(DP_F32, COUNT);
    for (int i = 0; i < COUNT; i++) {
        double fraction = (double)(int64_t)(draw_bits() % 0x1ffffff - 0xffffff) * 0x1p-24;
        gradients.values[i] = ldexp(fraction, highest - i % (highest + DP_FIXED_FRACTION_BITS + 4));
    }
    upload(gradients);
    return gradients;
}

static void to_fixed(tensor gradients, int64_t *sums, tensor flag, bool accumulate, float limit) {
    dp_fixed_args args = {COUNT,
                          gradients.data,
                          sums,
                          flag.data,
                          accumulate,
                          limit,
                          normal_tensor(DP_F32, 1, 1, 0).data};
    device->kernels.to_fixed(device, &args);
}

static double *from_fixed(const int64_t *host_sums) {
    tensor gradients = normal_tensor(DP_F32, COUNT, 7, 0);
    dp_fixed_args args = {COUNT, gradients.data, copy_on_device(host_sums, SUM_BYTES)};
    device->kernels.from_fixed(device, &args);
    return download(gradients);
}

static int64_t *download_sums(const int64_t *sums) {
    int64_t *on_host = host_block(SUM_BYTES);
    read_device(on_host, sums, SUM_BYTES);
    return on_host;
}

/* Scaling by a power of two is exact, so llrint's is the only rounding. */
static int64_t reference(double gradient) {
    return llrint(gradient / unit);
}

static void to_fixed_rounds_to_nearest_even(void) {
    begin_case("all magnitudes");
    const double units[] = {0,
                            0.5,
                            1.5,
                            2.5,
                            0.5 + 0x1p-24,
                            0.5 - 0x1p-25,
                            0x1p23 - 0.5,
                            0x1p31,
                            0x3p31,
                            0x1p32,
                            0x1p62 - 0x1p38,
                            0x1p-100};
    tensor gradients = draw_gradients(ilogbf(largest_limit)), flag = new_flag(0);
    for (int i = 0; i < 2 * DP_COUNT(units); i++)
        set_element(gradients, i, units[i / 2] * (i % 2 ? -unit : unit));
    int64_t *sums = poisoned_block(SUM_BYTES);
    for (int64_t terms = 1; terms <= 2; terms++) {
        to_fixed(gradients, sums, flag, terms > 1, largest_limit);
        const int64_t *got = download_sums(sums);
        for (int i = 0; i < COUNT; i++)
            CHECK_INT(got[i], terms * reference(gradients.values[i]));
    }
    EXPECT_UNCHANGED(flag);
    EXPECT_UNCHANGED(gradients);
}

/* Sums on either side of a tie between floats show a conversion that rounds twice. */
static int64_t draw_sum(int index) {
    int bits = 25 + index % 39;
    if (index % 5 == 0)
        return (int64_t)draw_bits() / (INT64_C(1) << index % 63);
    int64_t tie = (int64_t)(draw_bits() >> 39 | 0x1000001) << (bits - 25);
    return (tie + (int64_t)(draw_bits() % 3) - 1) * (index % 2 ? -1 : 1);
}

static void from_fixed_rounds_once(void) {
    begin_case("all magnitudes");
    const int64_t edges[] = {0, 1, -1, INT64_MAX, INT64_MIN, INT64_C(1) << 53, -(INT64_C(1) << 53)};
    int64_t *sums = host_block(SUM_BYTES);
    for (int i = 0; i < COUNT; i++)
        sums[i] = i < DP_COUNT(edges) ? edges[i] : draw_sum(i);
    const double *got = from_fixed(sums);
    for (int i = 0; i < COUNT; i++)
        CHECK_THAT(got[i] == (float)sums[i] * unit, "%" PRId64 " became %a", sums[i], got[i]);
}

enum { MICRO_BATCHES = 24 };

/* Each rank adds up its own run of micro-batches, and the host stands in for the all-reduce. */
static double *sum_over_ranks(const tensor *gradients, int ranks) {
    int64_t *total = host_block(SUM_BYTES);
    tensor flag = new_flag(0);
    for (int rank = 0; rank < ranks; rank++) {
        int64_t *sums = poisoned_block(SUM_BYTES);
        int64_t first = dp_part_start(MICRO_BATCHES, ranks, rank);
        for (int64_t j = first; j < dp_part_start(MICRO_BATCHES, ranks, rank + 1); j++)
            to_fixed(gradients[j], sums, flag, j > first, largest_limit / MICRO_BATCHES);
        const int64_t *own = download_sums(sums);
        for (int i = 0; i < COUNT; i++)
            total[i] += own[i];
    }
    return from_fixed(total);
}

static void sums_agree_however_they_are_split(void) {
    begin_case("%d micro-batches", MICRO_BATCHES);
    tensor gradients[MICRO_BATCHES];
    int64_t *wanted = host_block(SUM_BYTES);
    for (int j = 0; j < MICRO_BATCHES; j++) {
        gradients[j] = draw_gradients(12);
        for (int i = 0; i < COUNT; i++)
            wanted[i] += reference(gradients[j].values[i]);
    }
    const int splits[] = {1, 2, 3, 5, 8};
    for (int split = 0; split < DP_COUNT(splits); split++) {
        set_context("%d ranks", splits[split]);
        const double *got = sum_over_ranks(gradients, splits[split]);
        for (int i = 0; i < COUNT; i++)
            CHECK_NEAR(got[i], (float)wanted[i] * unit, 0);
    }
}

static void check_overflow(double bad, float limit, int at) {
    begin_case("%g at %d, limit %g", bad, at, limit);
    tensor gradients = draw_gradients(0), flag = new_flag(0);
    int64_t *sums = poisoned_block(SUM_BYTES);
    double largest = copysign(nextafterf(limit, 0), bad);
    set_element(gradients, at, largest);
    to_fixed(gradients, sums, flag, false, limit);
    CHECK_NEAR(download(flag)[0], 0, 0);

    set_element(gradients, at, bad);
    to_fixed(gradients, sums, flag, true, limit);
    const int64_t *got = download_sums(sums);
    for (int i = 0; i < COUNT; i++)
        CHECK_INT(got[i], i == at ? reference(largest) : 2 * reference(gradients.values[i]));

    set_element(gradients, at, 0); /* A later, sound micro-batch must not clear the flag. */
    to_fixed(gradients, sums, flag, false, limit);
    CHECK_NEAR(download(flag)[0], 1, 0);
}

static void what_does_not_fit_sets_the_flag_and_adds_nothing(void) {
    const float limits[] = {3, largest_limit};
    for (int l = 0; l < DP_COUNT(limits); l++) {
        const double bad[] = {NAN, INFINITY, FLT_MAX, limits[l], 2 * largest_limit};
        for (int i = 0; i < DP_COUNT(bad); i++) {
            check_overflow(bad[i], limits[l], i * 517);
            check_overflow(-bad[i], limits[l], COUNT - 1 - i);
        }
    }
}

static void the_loss_scale_is_taken_out_before_the_limit_applies(void) {
    begin_case("a scale of 2^16");
    tensor gradients = draw_gradients(24), flag = new_flag(0);
    int64_t *sums = poisoned_block(SUM_BYTES);
    device->kernels.to_fixed(device,
                             &(dp_fixed_args){COUNT, gradients.data, sums, flag.data, false, 256,
                                              normal_tensor(DP_F32, 1, 0x1p16, 0).data});
    const int64_t *got = download_sums(sums);
    for (int i = 0; i < COUNT; i++)
        CHECK_INT(got[i], reference(gradients.values[i] * 0x1p-16));
    EXPECT_UNCHANGED(flag);
}

static uint64_t checksum_of(const uint32_t *words, int64_t count) {
    dp_checksum_args args = {count, copy_on_device(words, count * (int64_t)sizeof *words),
                             poisoned_block(sizeof(uint64_t)),
                             poisoned_block(dp_squares_workspace())};
    device->kernels.checksum(device, &args);
    uint64_t checksum = 0;
    read_device(&checksum, args.checksum, sizeof checksum);
    return checksum;
}

/* Any bits, so NaNs and subnormal numbers too. */
static uint32_t *draw_words(int64_t count) {
    uint32_t *words = HOST_ARRAY(uint32_t, count);
    for (int64_t i = 0; i < count; i++)
        words[i] = (uint32_t)draw_bits();
    return words;
}

static void checksum_follows_its_definition(void) {
    const int64_t blocks[] = {1, 37, DP_NORM_PARTIALS + 7};
    for (int b = 0; b < DP_COUNT(blocks); b++) {
        begin_case("%" PRId64 " blocks", blocks[b]);
        int64_t count = blocks[b] * DP_PARAM_BLOCK;
        const uint32_t *words = draw_words(count);
        uint64_t wanted = 0;
        for (int64_t i = 0; i < count; i++) {
            uint32_t product = words[i] * 0x9e3779b9U;
            wanted += (product ^ product >> 16) * (uint64_t)(i + 1);
        }
        CHECK(checksum_of(words, count) == wanted);
    }
}

static void swap(uint32_t *words, int a, int b) {
    uint32_t kept = words[a];
    words[a] = words[b];
    words[b] = kept;
}

static void checksum_sees_any_bit_and_any_swap(void) {
    begin_case("%d values", COUNT);
    uint32_t *words = draw_words(COUNT);
    uint64_t original = checksum_of(words, COUNT);
    for (int bit = 0; bit < 32; bit++) {
        int at = bit * (COUNT - 1) / 31;
        words[at] ^= 1U << bit;
        CHECK_THAT(checksum_of(words, COUNT) != original, "missed bit %d of value %d", bit, at);
        words[at] ^= 1U << bit;
    }
    for (int distance = 1; distance < COUNT; distance *= 2) {
        swap(words, 0, distance);
        CHECK_THAT(checksum_of(words, COUNT) != original, "missed a swap over %d", distance);
        swap(words, 0, distance);
    }
    CHECK(checksum_of(words, COUNT) == original);
}

const test_suite exact_suite = SUITE(
    "exact", TEST(to_fixed_rounds_to_nearest_even), TEST(from_fixed_rounds_once),
    TEST(sums_agree_however_they_are_split), TEST(what_does_not_fit_sets_the_flag_and_adds_nothing),
    TEST(the_loss_scale_is_taken_out_before_the_limit_applies),
    TEST(checksum_follows_its_definition), TEST(checksum_sees_any_bit_and_any_swap));
