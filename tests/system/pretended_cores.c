/* Preloaded into a job to give its ranks CPUs 1000 to 1007, on a machine of any size. Binding only
 * changes what a process and its children are told. */
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#define EXPORTED __attribute__((visibility("default")))

enum { FIRST = 1000, COUNT = 8 };

static const char variable[] = "PRETENDED_BINDING"; /* A bit for each CPU. */

/* hwloc binds only to CPUs that it knows. mpirun must go on seeing the real machine. */
__attribute__((constructor)) static void describe_to_hwloc(void) {
    if (getenv("OMPI_COMM_WORLD_RANK"))
        setenv("HWLOC_SYNTHETIC", "core:8 pu:1(indexes=1000,1001,1002,1003,1004,1005,1006,1007)",
               1);
}

static bool pretends(size_t size) {
    return size == sizeof(cpu_set_t) && (getenv("OMPI_COMM_WORLD_RANK") || getenv(variable));
}

EXPORTED int sched_getaffinity(pid_t pid, size_t size, cpu_set_t *cpus) {
    memset(cpus, 0, size);
    if (!pretends(size))
        return syscall(SYS_sched_getaffinity, pid, size, cpus) < 0 ? -1 : 0;
    const char *binding = pid == getppid() ? NULL : getenv(variable);
    unsigned long bits = binding ? strtoul(binding, NULL, 10) : ~0UL;
    for (size_t i = 0; i < COUNT; i++) {
        if (bits >> i & 1)
            CPU_SET(FIRST + i, cpus);
    }
    return 0;
}

EXPORTED int sched_setaffinity(pid_t pid, size_t size, const cpu_set_t *cpus) {
    if (!pretends(size))
        return (int)syscall(SYS_sched_setaffinity, pid, size, cpus);
    unsigned long bits = 0;
    for (size_t i = 0; i < COUNT; i++)
        bits |= (unsigned long)(CPU_ISSET(FIRST + i, cpus) != 0) << i;
    char text[24];
    snprintf(text, sizeof text, "%lu", bits);
    return bits ? setenv(variable, text, 1) : -1;
}
