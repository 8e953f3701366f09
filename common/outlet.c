#include "common/outlet.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/text.h"
#include "common/thread.h"

enum { LONGEST_QUEUE = 1 << 20, PATIENCE_S = 1 };

typedef struct {
    int descriptor;
    pthread_mutex_t lock; /* Nobody holds it during a write. */
    pthread_cond_t changed;
    dp_text queue;
    int64_t accepted, written, dropped; /* Bytes. */
    bool has_thread, is_stalled;
} channel;

static channel channels[DP_OUTLETS];

/* This also runs in a forked child, which has no threads and must not repeat their output. */
static void reset(void) {
    for (int i = 0; i < DP_OUTLETS; i++)
        channels[i] = (channel){i == DP_OUTLET_STDOUT ? STDOUT_FILENO : STDERR_FILENO,
                                PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER};
}

static void prepare(void) {
    reset();
    pthread_atfork(NULL, NULL, reset);
}

static channel *lock(dp_outlet outlet) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, prepare);
    pthread_mutex_lock(&channels[outlet].lock);
    return &channels[outlet];
}

static void write_all(int descriptor, const char *bytes, size_t length) {
    for (size_t done = 0; done < length;) {
        ssize_t count = write(descriptor, bytes + done, length - done);
        if (count >= 0)
            done += (size_t)count;
        else if (errno == EAGAIN)
            poll(&(struct pollfd){descriptor, POLLOUT}, 1, -1);
        else if (errno != EINTR)
            return;
    }
}

static void accept_bytes(channel *c, const char *bytes, size_t length) {
    dp_text_add_bytes(&c->queue, bytes, length);
    c->accepted += (int64_t)length;
}

static void admit_to_dropping(channel *c) {
    char note[128];
    int length = snprintf(note, sizeof note,
                          "\ndptrain: warning: %lld bytes of output were dropped while nothing "
                          "read it\n",
                          (long long)c->dropped);
    accept_bytes(c, note, (size_t)length);
    c->dropped = 0;
}

/* It writes in pieces, so that a slow reader can be told from a stalled one. */
static void write_queue(channel *c) {
    dp_text batch = c->queue;
    c->queue = (dp_text){0};
    if (c->dropped)
        admit_to_dropping(c);
    for (size_t done = 0, piece = 0; done < batch.length; done += piece) {
        piece = batch.length - done < PIPE_BUF ? batch.length - done : PIPE_BUF;
        pthread_mutex_unlock(&c->lock);
        write_all(c->descriptor, batch.data + done, piece);
        pthread_mutex_lock(&c->lock);
        c->written += (int64_t)piece;
        c->is_stalled &= c->written < c->accepted;
        pthread_cond_broadcast(&c->changed);
    }
    free(batch.data);
}

static void *serve(void *context) {
    channel *c = context;
    pthread_mutex_lock(&c->lock);
    for (;;) {
        if (c->queue.length)
            write_queue(c);
        else
            pthread_cond_wait(&c->changed, &c->lock);
    }
    return NULL;
}

static void await_writing(channel *c) {
    for (int64_t goal = c->accepted; c->written < goal && !c->is_stalled;) {
        int64_t before = c->written;
        struct timespec deadline;
        clock_gettime(CLOCK_MONOTONIC, &deadline);
        deadline.tv_sec += PATIENCE_S;
        for (int late = 0; !late && c->written == before;)
            late = pthread_cond_clockwait(&c->changed, &c->lock, CLOCK_MONOTONIC, &deadline);
        c->is_stalled |= c->written == before;
    }
}

void dp_outlet_write(dp_outlet outlet, const char *bytes, size_t length) {
    channel *c = lock(outlet);
    c->has_thread = c->has_thread || dp_thread_start("outlet", serve, c, NULL) == 0;
    if (c->is_stalled && c->queue.length >= LONGEST_QUEUE)
        c->dropped += (int64_t)length;
    else
        accept_bytes(c, bytes, length);
    pthread_cond_broadcast(&c->changed);
    if (c->has_thread)
        await_writing(c);
    else
        write_queue(c);
    pthread_mutex_unlock(&c->lock);
}

bool dp_outlet_is_stalled(dp_outlet outlet) {
    channel *c = lock(outlet);
    bool is_stalled = c->is_stalled;
    pthread_mutex_unlock(&c->lock);
    return is_stalled;
}

void dp_fill_closed_streams(void) {
    /* Results that are written to a closed stdout must still fail. */
    static const int modes[] = {O_RDONLY, O_RDONLY, O_WRONLY};
    for (int stream = 0; stream < DP_COUNT(modes); stream++) {
        if (fcntl(stream, F_GETFD) < 0 && open("/dev/null", modes[stream]) < 0)
            return;
    }
}
