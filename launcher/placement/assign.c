#include "launcher/placement/assign.h"

#include <math.h>
#include <stdlib.h>

#include "common/alloc.h"

/* Four cores are enough: one each for the step loop, the loader, the checkpoint writer and NCCL's
 * proxy thread. */
enum { LEAST_CORES = 2, ENOUGH_CORES = 4, NOBODY = INT32_MAX };

typedef struct {
    int socket, node, id, owner;
} core;

typedef struct {
    int socket, node, cores;
} claimant;

static int by_place(const void *left, const void *right) {
    const core *a = left, *b = right;
    if (a->socket != b->socket)
        return a->socket - b->socket;
    return a->node != b->node ? a->node - b->node : a->id - b->id;
}

static int list_cores(const dp_topology *topology, const cpu_set_t *allowed, core *cores) {
    cpu_set_t ids = dp_topology_cores(topology, allowed);
    int count = 0;
    for (int id = 0; id < CPU_SETSIZE; id++) {
        if (CPU_ISSET((size_t)id, &ids))
            cores[count++] = (core){topology->cpus[id].socket, topology->cpus[id].node, id, NOBODY};
    }
    qsort(cores, (size_t)count, sizeof *cores, by_place);
    return count;
}

static void cut_into_runs(core *cores, int count, int ranks) {
    for (int rank = 0; rank < ranks; rank++) {
        int64_t end = dp_part_start(count, ranks, rank + 1);
        for (int64_t i = dp_part_start(count, ranks, rank); i < end; i++)
            cores[i].owner = rank;
    }
}

enum { SAME_NODE, SAME_SOCKET, FAR };

static int distance(const claimant *who, const core *c) {
    return c->node == who->node ? SAME_NODE : c->socket == who->socket ? SAME_SOCKET : FAR;
}

static core *free_core(const claimant *who, int wanted_distance, core *cores, int count) {
    if (wanted_distance == FAR && who->cores >= ENOUGH_CORES)
        return NULL;
    for (int i = 0; i < count; i++) {
        if (cores[i].owner == NOBODY && distance(who, &cores[i]) == wanted_distance)
            return &cores[i];
    }
    return NULL;
}

/* Offers a core to each rank that has `held` so far, the nearest matches first. */
static void deal_round(claimant *claimants, int ranks, int held, core *cores, int count) {
    for (int reach = SAME_NODE; reach <= FAR; reach++) {
        for (int rank = 0; rank < ranks; rank++) {
            claimant *who = &claimants[rank];
            core *found = who->cores == held ? free_core(who, reach, cores, count) : NULL;
            if (found) {
                found->owner = rank;
                who->cores++;
            }
        }
    }
}

/* Dealing interleaves a node's owners, but neighbouring cores share a cache. */
static void gather_each_owners_cores(core *cores, int count) {
    for (int i = 0; i < count; i++) {
        for (int j = i + 1;
             j < count && cores[j].node == cores[i].node && cores[j].socket == cores[i].socket;
             j++) {
            int least = (int)dp_min(cores[i].owner, cores[j].owner);
            cores[j].owner = (int)dp_max(cores[i].owner, cores[j].owner);
            cores[i].owner = least;
        }
    }
}

/* Returns false, having dealt nothing, unless it is known where every GPU is. */
static bool deal_near_gpus(const dp_topology *topology, const int *gpu_nodes, int ranks,
                           core *cores, int count) {
    claimant *claimants = DP_NEW_ARRAY(claimant, ranks);
    bool is_known = true;
    for (int rank = 0; rank < ranks; rank++) {
        claimants[rank] =
            (claimant){dp_topology_socket_of(topology, gpu_nodes[rank]), gpu_nodes[rank]};
        is_known &= claimants[rank].socket >= 0;
    }
    for (int held = 0; is_known && held < count; held++)
        deal_round(claimants, ranks, held, cores, count);
    gather_each_owners_cores(cores, count);
    free(claimants);
    return is_known;
}

static void add_threads(const dp_topology *topology, const cpu_set_t *allowed, int id,
                        cpu_set_t *share) {
    for (size_t cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (CPU_ISSET(cpu, allowed) && topology->cpus[cpu].core == id)
            CPU_SET(cpu, share);
    }
}

void dp_assign_cores(const dp_topology *topology, const cpu_set_t *allowed, const int *gpu_nodes,
                     int ranks, cpu_set_t *shares) {
    core cores[CPU_SETSIZE];
    int count = list_cores(topology, allowed, cores);
    bool has_enough = count >= LEAST_CORES * ranks;
    for (int rank = 0; rank < ranks; rank++)
        shares[rank] = has_enough ? (cpu_set_t){0} : *allowed;
    if (!has_enough)
        return;
    if (!deal_near_gpus(topology, gpu_nodes, ranks, cores, count))
        cut_into_runs(cores, count, ranks);
    for (int i = 0; i < count; i++) {
        if (cores[i].owner != NOBODY)
            add_threads(topology, allowed, cores[i].id, &shares[cores[i].owner]);
    }
}

static int count_cores(const dp_topology *topology, const cpu_set_t *cpus) {
    cpu_set_t cores = dp_topology_cores(topology, cpus);
    return CPU_COUNT(&cores);
}

static bool reaches_socket(const dp_topology *topology, const cpu_set_t *cpus, int socket) {
    for (size_t cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (CPU_ISSET(cpu, cpus) && topology->cpus[cpu].socket == socket)
            return true;
    }
    return false;
}

const char *dp_binding_drawback(const dp_topology *topology, const dp_binding *b) {
    double usable = fmin(count_cores(topology, &b->job), b->quota > 0 ? b->quota : INFINITY);
    int64_t share = (int64_t)(usable / b->ranks);
    int own = count_cores(topology, &b->own);
    if (own == 1 && share > 1)
        return "to one core, which its step loop, loader and checkpoint writer must share, while "
               "other cores idle";
    if (own < (b->threads ? dp_min(b->threads, share) : share))
        return "to fewer cores than it could use, while others idle";
    int socket = dp_topology_socket_of(topology, b->gpu_node);
    if (reaches_socket(topology, &b->job, socket) && !reaches_socket(topology, &b->own, socket))
        return "to another socket than its GPU's, which every copy and launch must then cross";
    return NULL;
}
