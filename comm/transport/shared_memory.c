/* Sums between CPU ranks of one node, through small shared outboxes that stay in cache. MPI's calls
 * would allocate, fault in and copy a buffer the size of each bucket. No core is free to overlap
 * sums with backward, so all of them wait for the flush, and ranks meet only once a step.
 *
 * In each round a rank fills an outbox, posts it, and reads those of its peers. Two outboxes in
 * turn are enough: a peer that has posted round r + 1 has finished reading round r. */
#include <stdatomic.h>
#include <stdlib.h>

#include "comm/mpi_status.h"
#include "comm/transport/transport.h"
#include "common/alloc.h"

enum { OUTBOX_BYTES = 128 << 10, CACHE_LINE = 64, LOOKS_BEFORE_PAUSING = 2000 };

typedef struct {
    _Atomic int64_t posted; /* The rank has posted that many rounds. */
    _Alignas(CACHE_LINE) char outboxes[2][OUTBOX_BYTES];
} mailbox;

typedef struct {
    dp_collective kind;
    void *data;
    int64_t count;
    dp_dtype type;
} pending_sum;

typedef struct {
    dp_transport base;
    dp_group *group;
    MPI_Win window;
    mailbox **mailboxes; /* By rank. */
    int64_t round;
    pending_sum *sums;
    int submitted;
} shared_transport;

typedef struct {
    void *data;
    size_t bytes;
} piece;

/* Up to `most` bytes of a rank's part, from byte `done` on. */
static piece piece_of(const shared_transport *t, const pending_sum *sum, int rank, int64_t done,
                      int64_t most) {
    int64_t start = dp_part_start(sum->count, t->group->size, rank) * dp_dtype_size(sum->type);
    int64_t end = dp_part_start(sum->count, t->group->size, rank + 1) * dp_dtype_size(sum->type);
    start = dp_min(start + done, end);
    return (piece){(char *)sum->data + start, (size_t)dp_min(end - start, most)};
}

static char *outbox_of(const shared_transport *t, int rank) {
    return t->mailboxes[rank]->outboxes[t->round % 2];
}

static dp_status post_and_wait(shared_transport *t, dp_error *err) {
    t->mailboxes[t->group->rank]->posted = t->round + 1;
    dp_poll poll = dp_poll_start();
    for (int rank = 0, looks = 0; rank < t->group->size; rank++) {
        while (t->mailboxes[rank]->posted <= t->round) {
            if (looks < LOOKS_BEFORE_PAUSING)
                looks++;
            else
                DP_TRY(t->group->keep_waiting(t->group, &poll, "a sum in shared memory", err));
        }
    }
    dp_group_pulse(t->group);
    return DP_OK;
}

#define ADD_AS(type, to, from)                                                                     \
    for (size_t i = 0; i < (to).bytes / sizeof(type); i++)                                         \
    ((type *)(to).data)[i] += ((const type *)(from))[i]

static void add(piece to, const void *from, dp_dtype type) {
    if (type == DP_F32)
        ADD_AS(float, to, from);
    else if (type == DP_F64)
        ADD_AS(double, to, from);
    else
        ADD_AS(uint64_t, to, from);
}

/* An outbox has a cell for each peer, with a piece of that peer's part. */
static dp_status reduce_scatter(shared_transport *t, const pending_sum *sum, dp_error *err) {
    const int me = t->group->rank, ranks = t->group->size;
    const int64_t cell = (int64_t)(OUTBOX_BYTES / CACHE_LINE / (ranks - 1)) * CACHE_LINE;
    for (int64_t done = 0; piece_of(t, sum, 0, done, cell).bytes > 0; done += cell, t->round++) {
        for (int ahead = 1; ahead < ranks; ahead++) {
            piece theirs = piece_of(t, sum, (me + ahead) % ranks, done, cell);
            memcpy(outbox_of(t, me) + (ahead - 1) * cell, theirs.data, theirs.bytes);
        }
        DP_TRY(post_and_wait(t, err));
        for (int behind = 1; behind < ranks; behind++)
            add(piece_of(t, sum, me, done, cell),
                outbox_of(t, (me + ranks - behind) % ranks) + (behind - 1) * cell, sum->type);
    }
    return DP_OK;
}

static dp_status all_gather(shared_transport *t, const pending_sum *sum, dp_error *err) {
    const int64_t most = OUTBOX_BYTES;
    for (int64_t done = 0; piece_of(t, sum, 0, done, most).bytes > 0; done += most, t->round++) {
        piece mine = piece_of(t, sum, t->group->rank, done, most);
        memcpy(outbox_of(t, t->group->rank), mine.data, mine.bytes);
        DP_TRY(post_and_wait(t, err));
        for (int rank = 0; rank < t->group->size; rank++) {
            piece theirs = piece_of(t, sum, rank, done, most);
            if (rank != t->group->rank)
                memcpy(theirs.data, outbox_of(t, rank), theirs.bytes);
        }
    }
    return DP_OK;
}

static dp_status shared_submit(dp_transport *transport, dp_collective kind, void *data,
                               int64_t count, dp_dtype type, dp_error *err) {
    shared_transport *t = (shared_transport *)transport;
    t->sums[t->submitted++] = (pending_sum){kind, data, count, type};
    return DP_OK;
}

static dp_status shared_progress(dp_transport *transport, dp_error *err) {
    return DP_OK;
}

static dp_status shared_flush(dp_transport *transport, dp_error *err) {
    shared_transport *t = (shared_transport *)transport;
    for (const pending_sum *sum = t->sums; sum < t->sums + t->submitted; sum++) {
        if (sum->kind != DP_ALL_GATHER)
            DP_TRY(reduce_scatter(t, sum, err));
        if (sum->kind != DP_REDUCE_SCATTER)
            DP_TRY(all_gather(t, sum, err));
    }
    t->submitted = 0;
    return DP_OK;
}

static void shared_close(dp_transport *transport, bool orderly) {
    shared_transport *t = (shared_transport *)transport;
    if (orderly)
        MPI_Win_free(&t->window);
    free((void *)t->mailboxes);
    free(t->sums);
    free(t);
}

/* Ranks map the window at different addresses, but at the same place within a page. */
static mailbox *mailbox_of(MPI_Win window, int rank) {
    MPI_Aint bytes = 0;
    int unit = 0;
    char *start = NULL;
    MPI_Win_shared_query(window, rank, &bytes, &unit, (void *)&start);
    return (mailbox *)(start + -(uintptr_t)start % CACHE_LINE);
}

dp_status dp_shared_transport_open(dp_group *group, dp_transport_load load, dp_transport **out,
                                   dp_error *err) {
    MPI_Win window = MPI_WIN_NULL;
    void *own = NULL;
    int64_t all_have_it =
        MPI_Win_allocate_shared(sizeof(mailbox) + CACHE_LINE, 1, MPI_INFO_NULL, MPI_COMM_WORLD,
                                (void *)&own, &window) == MPI_SUCCESS;
    if (all_have_it)
        mailbox_of(window, group->rank)->posted = 0;
    DP_TRY(dp_group_least(group, &all_have_it, err));
    if (!all_have_it)
        return DP_OK;
    shared_transport *t = DP_NEW(shared_transport);
    *t = (shared_transport){
        .base = {shared_submit, shared_progress, shared_flush, shared_close, "shared memory"},
        .group = group,
        .window = window,
        .mailboxes = DP_NEW_ARRAY(mailbox *, group->size),
        .sums = DP_NEW_ARRAY(pending_sum, load.sums)};
    for (int rank = 0; rank < group->size; rank++)
        t->mailboxes[rank] = mailbox_of(window, rank);
    *out = &t->base;
    return DP_OK;
}
