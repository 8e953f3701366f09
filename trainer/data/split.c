#include "trainer/data/split.h"

#include <stdlib.h>

#include "common/alloc.h"

static int64_t chosen_at(const dp_split *split, int64_t sample) {
    return split->chosen ? split->chosen->items[sample] : sample;
}

static dp_sample_list *new_list(int64_t capacity) {
    dp_sample_list *list = dp_alloc(1, sizeof *list + (size_t)capacity * sizeof *list->items);
    list->holders = 1;
    return list;
}

dp_split dp_split_share(const dp_split *split) {
    if (split->chosen)
        split->chosen->holders++;
    return *split;
}

void dp_split_release(dp_split *split) {
    if (split->chosen && --split->chosen->holders == 0)
        free(split->chosen);
    split->chosen = NULL;
}

void dp_split_hold_out_at_random(dp_split *train, int64_t held, dp_split *validation) {
    int64_t all = train->samples, unit = train->corpus->examples ? 1 : train->length;
    dp_split *parts[] = {train, validation};
    *validation = *train;
    for (int i = 0; i < DP_COUNT(parts); i++) {
        int64_t count = parts[i] == train ? all - held : held;
        parts[i]->chosen = new_list(count);
        parts[i]->choice = dp_random(DP_HOLDOUT_RANDOM, (uint64_t)held);
        parts[i]->size = count * unit;
        parts[i]->samples = 0;
    }
    for (int64_t i = 0; i < all; i++) {
        dp_split *part = parts[dp_is_held_out(DP_HOLDOUT_RANDOM, i, all, held)];
        part->chosen->items[part->samples++] = i;
    }
}

dp_status dp_split_find(const dp_split *split, dp_reader *reader, int64_t sample,
                        dp_token_span *span, dp_error *err) {
    sample = chosen_at(split, sample);
    if (!split->corpus->examples) { /* A row's span starts at its number. */
        *span = (dp_token_span){split->first + sample * split->length, split->length + 1};
        return DP_OK;
    }
    dp_example_entry entry;
    DP_TRY(dp_reader_find_example(reader, split->first + sample, &entry, err));
    *span = (dp_token_span){entry.first_token, dp_min(entry.tokens, split->length + 1)};
    return DP_OK;
}

dp_status dp_split_read_row(const dp_split *split, dp_reader *reader, dp_token_span span,
                            int64_t length, int32_t *inputs, int32_t *targets, dp_error *err) {
    int64_t count = span.count - 1;
    int32_t always = split->corpus->examples ? 0 : DP_ANSWER_BIT;
    DP_TRY(dp_reader_read(reader, span, inputs, err));
    for (int64_t i = 0; i < count; i++) {
        int32_t next = inputs[i + 1] | always;
        targets[i] = next & DP_ANSWER_BIT ? next & ~DP_ANSWER_BIT : -1;
        inputs[i] &= ~DP_ANSWER_BIT;
    }
    /* Padding reaches no target. Its ids vary, since the embedding's backward works id by id. */
    for (int64_t i = count; i < length; i++) {
        inputs[i] = (int32_t)(i % split->corpus->vocabulary);
        targets[i] = -1;
    }
    return DP_OK;
}

/* Adds the targets that an example has left after its cut. */
static dp_status add_targets(const dp_split *split, dp_reader *reader,
                             const dp_example_entry *entry, int64_t *targets, dp_error *err) {
    if (entry->tokens <= split->length + 1) {
        *targets += entry->targets;
        return DP_OK;
    }
    int32_t ids[1024];
    for (int64_t done = 0; done < split->length; done += DP_COUNT(ids)) {
        dp_token_span span = {entry->first_token + 1 + done,
                              dp_min(split->length - done, DP_COUNT(ids))};
        DP_TRY(dp_reader_read(reader, span, ids, err));
        for (int64_t i = 0; i < span.count; i++)
            *targets += (ids[i] & DP_ANSWER_BIT) != 0;
    }
    return DP_OK;
}

dp_status dp_split_count_tokens(const dp_split *split, dp_reader *reader, const dp_sampler *sampler,
                                const dp_share *share, dp_token_count *count, dp_error *err) {
    int64_t streamed = split->corpus->examples ? 0 : share->global_count * split->length;
    *count = (dp_token_count){streamed, streamed};
    for (int64_t i = 0; split->corpus->examples && i < share->global_count; i++) {
        dp_example_entry entry;
        int64_t example = split->first + chosen_at(split, dp_sampler_sample(sampler, share, i));
        DP_TRY(dp_reader_find_example(reader, example, &entry, err));
        DP_TRY(add_targets(split, reader, &entry, &count->targets, err));
        count->inputs += dp_min(entry.tokens - 1, split->length);
    }
    return DP_OK;
}

/* `kept` is optional. */
static dp_status count_cuts(const dp_split *split, dp_reader *reader, dp_ticker ticker,
                            dp_sample_list *kept, dp_cuts *cuts, dp_error *err) {
    for (int64_t i = 0; i < split->samples; i++) {
        dp_example_entry entry;
        int64_t targets = 0;
        if (i % 1024 == 0)
            DP_TRY(dp_tick(ticker, err));
        DP_TRY(dp_reader_find_example(reader, split->first + chosen_at(split, i), &entry, err));
        DP_TRY(add_targets(split, reader, &entry, &targets, err));
        cuts->cut += entry.tokens > split->length + 1;
        cuts->emptied += targets == 0;
        if (kept && targets > 0)
            kept->items[i - cuts->emptied] = chosen_at(split, i);
    }
    return DP_OK;
}

dp_status dp_split_apply_cuts(dp_split *split, bool filters, dp_ticker ticker, dp_cuts *cuts,
                              dp_error *err) {
    *cuts = (dp_cuts){0};
    if (split->corpus->longest <= split->length + 1)
        return DP_OK;
    dp_reader reader = {.corpus = split->corpus};
    dp_sample_list *kept = filters ? new_list(split->samples) : NULL;
    dp_status status = count_cuts(split, &reader, ticker, kept, cuts, err);
    dp_reader_close(&reader);
    if (status != DP_OK || !kept || cuts->emptied == 0) {
        free(kept);
        return status;
    }
    dp_split_release(split);
    split->chosen = kept;
    split->choice = dp_random(split->choice, (uint64_t)cuts->emptied);
    split->samples -= cuts->emptied;
    return DP_OK;
}
