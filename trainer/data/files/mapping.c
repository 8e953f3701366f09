#include "trainer/data/files/mapping.h"

#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static _Thread_local sigjmp_buf *volatile escape;
static struct sigaction earlier_action;

static void on_bus_error(int number) {
    if (escape)
        siglongjmp(*escape, 1);
    sigaction(SIGBUS, &earlier_action, NULL);
    raise(SIGBUS);
}

/* The signal stays unblocked in the handler, so that a read need not save the mask. */
static void catch_bus_errors(void) {
    struct sigaction action = {.sa_handler = on_bus_error, .sa_flags = SA_NODEFER};
    sigaction(SIGBUS, &action, &earlier_action);
}

/* Background threads start with all signals blocked, and a blocked SIGBUS kills the process. */
static void unblock_bus_errors(void) {
    static _Thread_local bool is_unblocked;
    if (is_unblocked)
        return;
    sigset_t bus;
    sigemptyset(&bus);
    sigaddset(&bus, SIGBUS);
    pthread_sigmask(SIG_UNBLOCK, &bus, NULL);
    is_unblocked = true;
}

bool dp_mapping_open(dp_mapping *mapping, int descriptor, int64_t bytes) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, catch_bus_errors);
    void *start = mmap(NULL, (size_t)bytes, PROT_READ, MAP_PRIVATE, descriptor, 0);
    if (start == MAP_FAILED)
        return false;
    /* Shuffled samples are a few KiB each, and the kernel's guess would read far more. */
    madvise(start, (size_t)bytes, MADV_RANDOM);
    *mapping = (dp_mapping){start, bytes};
    return true;
}

void dp_mapping_close(dp_mapping *mapping) {
    if (mapping->start)
        munmap((void *)mapping->start, (size_t)mapping->bytes);
    *mapping = (dp_mapping){0};
}

bool dp_mapping_read(const dp_mapping *mapping, int64_t offset, int64_t bytes, void *out) {
    sigjmp_buf here;
    unblock_bus_errors();
    if (sigsetjmp(here, 0) != 0) {
        escape = NULL;
        return false;
    }
    escape = &here;
    atomic_signal_fence(memory_order_seq_cst);
    memcpy(out, mapping->start + offset, (size_t)bytes);
    atomic_signal_fence(memory_order_seq_cst);
    escape = NULL;
    return true;
}

void dp_mapping_read_ahead(const dp_mapping *mapping, int64_t offset, int64_t bytes) {
    int64_t into_page = offset % sysconf(_SC_PAGESIZE);
    madvise((void *)(mapping->start + offset - into_page), (size_t)(bytes + into_page),
            MADV_WILLNEED);
}

void dp_mapping_let_go(const dp_mapping *mapping) {
    if (mapping->start)
        madvise((void *)mapping->start, (size_t)mapping->bytes, MADV_DONTNEED);
}
