#include "trainer/data/loader.h"

#include <stdlib.h>
#include <string.h>

#include "common/alloc.h"
#include "common/thread.h"

struct dp_loader {
    dp_loader_options options;
    dp_split split; /* A copy that holds its source, since a stuck thread outlives the dataset. */
    char *ring;
    dp_batch_size capacity;
    dp_batch_size slot_sizes[DP_LOADER_SLOTS];
    pthread_t thread;
    dp_reader reader;             /* Only the thread uses these two. */
    dp_sample_address *addresses; /* Of one micro-batch's samples. */

    pthread_mutex_t lock; /* Guards the rest. */
    pthread_cond_t changed;
    int64_t filled, taken, released;
    bool stopping, ended;
    dp_status status;
    dp_error error;
};

static void *slot_block(const dp_loader *loader, int64_t number) {
    return loader->ring +
           number % DP_LOADER_SLOTS * dp_batch_bytes(&loader->options.format, loader->capacity);
}

/* A micro-batch of this rank's. */
typedef struct {
    int64_t step, micro;
    dp_share share;
    dp_token_count tokens; /* In the step's global batch. */
} place;

/* Fills in `addresses`, and returns how many samples the micro-batch has. */
static int64_t find_samples(dp_loader *loader, const place *at) {
    const dp_sampler *sampler = &loader->options.sampler;
    int64_t skipped = at->micro * sampler->micro_batch;
    int64_t samples = dp_min(sampler->micro_batch, at->share.count - skipped);
    for (int64_t i = 0; i < samples; i++) {
        int64_t sample = dp_sampler_sample(sampler, &at->share, at->share.first + skipped + i);
        loader->addresses[i] = dp_split_address(&loader->split, sample);
    }
    return samples;
}

/* The disk fetches the next micro-batch's samples all at once, while this one is being read. */
static dp_status ask_for_next(dp_loader *loader, place at) {
    const dp_data_source_kind *kind = loader->split.source->kind;
    if (++at.micro == at.share.micro_batches)
        at = (place){.share = dp_sampler_share(&loader->options.sampler, at.step + 1)};
    int64_t samples = find_samples(loader, &at);
    for (int64_t i = 0; i < samples; i++)
        DP_TRY(kind->read_ahead(&loader->reader, loader->addresses[i], &loader->error));
    return DP_OK;
}

static dp_status find_padded_length(dp_loader *loader, int64_t samples, int64_t *length) {
    const dp_data_source_kind *kind = loader->split.source->kind;
    int64_t longest = 0;
    for (int64_t i = 0; i < samples; i++) {
        dp_sample_size size;
        DP_TRY(kind->measure(&loader->reader, loader->addresses[i], &size, &loader->error));
        longest = dp_max(longest, size.length);
    }
    *length = dp_length_class(longest, loader->split.length);
    return DP_OK;
}

static dp_status read_samples(dp_loader *loader, const dp_batch *batch, int64_t samples,
                              int64_t length) {
    const dp_data_source_kind *kind = loader->split.source->kind;
    for (int64_t i = 0; i < samples; i++)
        DP_TRY(kind->fill(&loader->reader, loader->addresses[i], batch, i, length, &loader->error));
    dp_batch_index(batch, samples * length);
    return DP_OK;
}

static dp_status fill_slot(dp_loader *loader, const place *at) {
    const dp_sampler *sampler = &loader->options.sampler;
    int64_t samples = find_samples(loader, at), length = 0;
    DP_TRY(find_padded_length(loader, samples, &length));
    dp_batch batch = dp_batch_view(&loader->options.format, loader->capacity,
                                   slot_block(loader, loader->filled));
    int64_t divisor =
        dp_loss_divisor(&loader->options.format, at->share.global_count, at->tokens.targets);
    *batch.header = (dp_batch_header){
        .dropout_key = dp_random(dp_random(sampler->seed, DP_RANDOM_DROPOUT), (uint64_t)at->step),
        .first_sample = at->share.first + at->micro * sampler->micro_batch,
        .loss_weight = (float)(1 / (double)dp_max(divisor, 1)),
        .sequence_length = loader->split.length,
    };
    DP_TRY(read_samples(loader, &batch, samples, length));
    loader->slot_sizes[loader->filled % DP_LOADER_SLOTS] = (dp_batch_size){samples, length};
    return DP_OK;
}

/* False if the loader is being stopped. */
static bool wait_for_free_slot(dp_loader *loader) {
    pthread_mutex_lock(&loader->lock);
    while (!loader->stopping && loader->filled - loader->released == DP_LOADER_SLOTS)
        pthread_cond_wait(&loader->changed, &loader->lock);
    bool stopping = loader->stopping;
    pthread_mutex_unlock(&loader->lock);
    return !stopping;
}

static void unlock_and_tell(dp_loader *loader) {
    pthread_cond_broadcast(&loader->changed);
    pthread_mutex_unlock(&loader->lock);
}

static dp_status load_steps(dp_loader *loader) {
    const dp_loader_options *o = &loader->options;
    if (dp_sampler_largest_share(&o->sampler).count == 0)
        return DP_OK;
    for (int64_t step = o->sampler.origin.step + 1; step <= o->last_step; step++) {
        place at = {.step = step, .share = dp_sampler_share(&o->sampler, step)};
        DP_TRY(dp_split_count_tokens(&loader->split, &loader->reader, &o->sampler, &at.share,
                                     &at.tokens, &loader->error));
        for (; at.micro < at.share.micro_batches; at.micro++) {
            if (!wait_for_free_slot(loader))
                return DP_OK;
            DP_TRY(ask_for_next(loader, at));
            DP_TRY(fill_slot(loader, &at));
            pthread_mutex_lock(&loader->lock);
            loader->filled++;
            unlock_and_tell(loader);
        }
    }
    return DP_OK;
}

static void *run_thread(void *argument) {
    dp_loader *loader = argument;
    dp_status status = load_steps(loader);
    pthread_mutex_lock(&loader->lock);
    loader->status = status;
    loader->ended = true;
    unlock_and_tell(loader);
    return NULL;
}

static void release_resources(dp_loader *loader) {
    dp_reader_close(&loader->reader);
    pthread_cond_destroy(&loader->changed);
    pthread_mutex_destroy(&loader->lock);
    dp_split_release(&loader->split);
    dp_data_source_release(loader->split.source);
    free(loader->addresses);
    free(loader);
}

dp_status dp_loader_start(const dp_loader_options *options, void *ring, dp_loader **out,
                          dp_error *err) {
    dp_loader *loader = DP_NEW(dp_loader);
    loader->options = *options;
    loader->ring = ring;
    loader->capacity = dp_loader_capacity(options);
    loader->split = dp_split_share(options->split);
    loader->reader.source = dp_data_source_hold(loader->split.source);
    loader->addresses = DP_NEW_ARRAY(dp_sample_address, options->sampler.micro_batch);
    pthread_mutex_init(&loader->lock, NULL);
    pthread_cond_init(&loader->changed, NULL);
    int failure = dp_thread_start("loader", run_thread, loader, &loader->thread);
    if (failure) {
        release_resources(loader);
        return dp_fail(err, DP_FAULT, "cannot start the loader's thread: %s", strerror(failure));
    }
    *out = loader;
    return DP_OK;
}

bool dp_loader_stop(dp_loader *loader) {
    if (!loader)
        return true;
    pthread_mutex_lock(&loader->lock);
    loader->stopping = true;
    unlock_and_tell(loader);
    if (!dp_thread_join_within(loader->thread, 2)) {
        pthread_detach(loader->thread);
        return false;
    }
    release_resources(loader);
    return true;
}

dp_status dp_loader_take(dp_loader *loader, const void **block, dp_batch_size *size,
                         dp_error *err) {
    pthread_mutex_lock(&loader->lock);
    if (loader->taken == loader->filled && !loader->ended) {
        struct timespec deadline = dp_deadline_in(CLOCK_MONOTONIC, 10);
        pthread_cond_clockwait(&loader->changed, &loader->lock, CLOCK_MONOTONIC, &deadline);
    }
    bool available = loader->taken < loader->filled, ended = loader->ended;
    pthread_mutex_unlock(&loader->lock);
    *size = (dp_batch_size){0};
    if (!available && ended && loader->status == DP_OK)
        return dp_fail(err, DP_FAULT, "the loader ended early");
    if (!available && ended)
        return dp_fail(err, loader->status, "%s", loader->error.message);
    if (!available)
        return DP_OK;
    *block = slot_block(loader, loader->taken);
    *size = loader->slot_sizes[loader->taken++ % DP_LOADER_SLOTS];
    return DP_OK;
}

void dp_loader_release(dp_loader *loader) {
    pthread_mutex_lock(&loader->lock);
    loader->released++;
    unlock_and_tell(loader);
}
