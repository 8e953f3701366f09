#include "trainer/infer/sampling.h"

#include <stdlib.h>

#include "common/alloc.h"
#include "common/random.h"

typedef struct {
    float weight; /* Its probability, but for a common factor. */
    int32_t id;
} candidate;

static bool is_likelier(candidate a, candidate b) {
    return a.weight > b.weight || (a.weight == b.weight && a.id < b.id);
}

static void sift_down(candidate *heap, int32_t count, int32_t at) {
    candidate moving = heap[at];
    for (int32_t child = 2 * at + 1; child < count; at = child, child = 2 * at + 1) {
        child += child + 1 < count && is_likelier(heap[child + 1], heap[child]);
        if (!is_likelier(heap[child], moving))
            break;
        heap[at] = heap[child];
    }
    heap[at] = moving;
}

/* Moves the likeliest to the array's end, best last, until there are `most` of them or their
 * weights make `enough`; returns how many. A heap spares sorting the whole vocabulary. */
static int32_t select_likeliest(candidate *all, int32_t count, int64_t most, double enough) {
    for (int32_t at = count / 2 - 1; at >= 0; at--)
        sift_down(all, count, at);
    int32_t left = count;
    double sum = 0;
    do {
        candidate best = all[0];
        all[0] = all[--left];
        sift_down(all, left, 0);
        all[left] = best;
        sum += best.weight;
    } while (left > 0 && count - left < most && sum < enough);
    return count - left;
}

static double total_weight(const candidate *candidates, int32_t count) {
    double total = 0;
    for (int32_t i = 0; i < count; i++)
        total += candidates[i].weight;
    return total;
}

/* Top-k and top-p each leave the tokens that they keep at the end of the array. */
static int32_t draw_among(const dp_sampling *s, candidate *all, int32_t count, double uniform) {
    candidate *end = all + count;
    if (s->top_k > 0 && s->top_k < count)
        count = select_likeliest(all, count, s->top_k, INFINITY);
    if (s->top_p < 1)
        count = select_likeliest(end - count, count, count,
                                 s->top_p * total_weight(end - count, count));
    const candidate *chosen = end - count;
    double target = uniform * total_weight(chosen, count);
    for (; chosen + 1 < end && target >= chosen->weight; chosen++)
        target -= chosen->weight;
    return chosen->id;
}

int32_t dp_sample_token(const dp_sampling *s, const float *logits, int32_t count, int64_t draw) {
    int32_t best = 0;
    for (int32_t id = 0; id < count; id++) {
        if (isnan(logits[id]))
            return -1;
        best = logits[id] > logits[best] ? id : best;
    }
    if (isinf(logits[best]))
        return -1;
    if (s->temperature == 0)
        return best;
    candidate *all = DP_NEW_ARRAY(candidate, count);
    for (int32_t id = 0; id < count; id++)
        all[id] = (candidate){(float)exp((logits[id] - logits[best]) / s->temperature), id};
    double uniform = (double)(dp_random(s->seed, (uint64_t)draw) >> 11) * 0x1p-53;
    int32_t chosen = draw_among(s, all, count, uniform);
    free(all);
    return chosen;
}
