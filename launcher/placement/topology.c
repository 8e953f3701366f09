#include "launcher/placement/topology.h"

#include <dirent.h>
#include <errno.h>
#include <hwloc.h>
#include <hwloc/glibc-sched.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/alloc.h"
#include "common/files.h"
#include "common/log.h"
#include "common/units.h"

#if HWLOC_API_VERSION < 0x00020100
#error "dptrain needs hwloc 2.1 or newer"
#endif

/* hwloc takes these settings only from the environment. The user's own values win. */
static const char *const hwloc_defaults[][2] = {
    {"HWLOC_PLUGINS_PATH", ""}, /* The plugins would load X11, OpenCL and libxml2. */
    {"HWLOC_THISSYSTEM", "1"},  /* Binding would do nothing where a site sets HWLOC_XMLFILE. */
    {"HWLOC_HIDE_ERRORS", "2"}, /* A sandbox's /sys may list the CPUs and no more. */
};

/* The cgroup must hide nothing, because a GPU may lie in a node whose cores this job lacks. The
 * x86 component adds nothing to what Linux says, and would run this thread on every CPU in turn. */
static bool discover(hwloc_topology_t hwloc) {
    unsigned long flags = HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED;
    hwloc_topology_set_flags(hwloc, flags);
#if HWLOC_API_VERSION >= 0x00020800
    /* This saves reading each CPU's frequencies. An older library refuses it, and keeps `flags`. */
    hwloc_topology_set_flags(hwloc, flags | HWLOC_TOPOLOGY_FLAG_NO_CPUKINDS);
#endif
    hwloc_topology_set_components(hwloc, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, "x86");
    hwloc_topology_set_cache_types_filter(hwloc, HWLOC_TYPE_FILTER_KEEP_NONE);
    return hwloc_topology_load(hwloc) == 0;
}

/* The defaults are withdrawn afterwards, because a user's command may need the plugins. */
static hwloc_topology_t load_hwloc(void) {
    bool is_ours[DP_COUNT(hwloc_defaults)];
    for (int i = 0; i < DP_COUNT(hwloc_defaults); i++) {
        is_ours[i] = !getenv(hwloc_defaults[i][0]);
        setenv(hwloc_defaults[i][0], hwloc_defaults[i][1], 0);
    }
    hwloc_topology_t hwloc = NULL;
    if (hwloc_topology_init(&hwloc) != 0 || !discover(hwloc)) {
        dp_log_warning("hwloc cannot describe this machine (%s), so each CPU counts as a core",
                       strerror(errno));
        if (hwloc)
            hwloc_topology_destroy(hwloc);
        hwloc = NULL;
    }
    for (int i = 0; i < DP_COUNT(hwloc_defaults); i++) {
        if (is_ours[i])
            unsetenv(hwloc_defaults[i][0]);
    }
    return hwloc;
}

/* Where several nodes hang on one object, the first is its ordinary memory. */
static int nearest_node(hwloc_obj_t object) {
    while (object && !object->memory_first_child)
        object = object->parent;
    return object ? (int)object->memory_first_child->os_index : DP_UNKNOWN_NODE;
}

static void record_cpus(dp_topology *topology) {
    hwloc_topology_t hwloc = topology->hwloc;
    for (hwloc_obj_t cpu = NULL; (cpu = hwloc_get_next_obj_by_type(hwloc, HWLOC_OBJ_PU, cpu));) {
        if (cpu->os_index >= CPU_SETSIZE)
            continue;
        hwloc_obj_t core = hwloc_get_ancestor_obj_by_type(hwloc, HWLOC_OBJ_CORE, cpu);
        hwloc_obj_t socket = hwloc_get_ancestor_obj_by_type(hwloc, HWLOC_OBJ_PACKAGE, cpu);
        topology->cpus[cpu->os_index].core = hwloc_bitmap_first((core ? core : cpu)->cpuset);
        topology->cpus[cpu->os_index].socket = socket ? (int)socket->logical_index : 0;
        topology->cpus[cpu->os_index].node = nearest_node(cpu);
    }
}

dp_topology *dp_topology_read(void) {
    dp_topology *topology = DP_NEW(dp_topology);
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        topology->cpus[cpu].core = cpu;
        topology->cpus[cpu].node = DP_UNKNOWN_NODE;
    }
    topology->hwloc = load_hwloc();
    if (topology->hwloc)
        record_cpus(topology);
    return topology;
}

void dp_topology_free(dp_topology *topology) {
    if (topology && topology->hwloc)
        hwloc_topology_destroy(topology->hwloc);
    free(topology);
}

const dp_topology *dp_machine_topology(void) {
    static const dp_topology *machine;
    if (!machine)
        machine = dp_topology_read();
    return machine;
}

cpu_set_t dp_topology_cores(const dp_topology *topology, const cpu_set_t *cpus) {
    cpu_set_t cores;
    CPU_ZERO(&cores);
    for (size_t cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (CPU_ISSET(cpu, cpus))
            CPU_SET((size_t)topology->cpus[cpu].core, &cores);
    }
    return cores;
}

int dp_topology_socket_of(const dp_topology *topology, int node) {
    for (int cpu = 0; node != DP_UNKNOWN_NODE && cpu < CPU_SETSIZE; cpu++) {
        if (topology->cpus[cpu].node == node)
            return topology->cpus[cpu].socket;
    }
    return -1;
}

bool dp_topology_bind(const dp_topology *topology, const cpu_set_t *cpus) {
    hwloc_bitmap_t set = topology->hwloc ? hwloc_bitmap_alloc() : NULL;
    if (!set)
        return false;
    hwloc_cpuset_from_glibc_sched_affinity(topology->hwloc, set, cpus, sizeof *cpus);
    bool is_bound = hwloc_set_cpubind(topology->hwloc, set, HWLOC_CPUBIND_PROCESS) == 0;
    hwloc_bitmap_free(set);
    return is_bound;
}

/* The rest works out CUDA's numbering of the GPUs from the driver's files. hwloc could tell that
 * only by loading CUDA, and a GPU's node only by reading every PCI device of the machine. A wrong
 * guess here would cost speed and nothing else. */

enum { MOST_GPUS = 64, FIELD = 96 };

typedef struct {
    char model[FIELD], uuid[FIELD];
    int node;
} gpu;

/* Returns false for a GPU that a container or a scheduler keeps from this process. CUDA skips
 * those. */
static bool read_gpu(const char *root, const char *address, gpu *out) {
    char minor[FIELD], line[FIELD];
    char *path = dp_format("%s/proc/driver/nvidia/gpus/%s/information", root, address);
    if (!dp_file_field(path, "Model:", out->model, FIELD))
        out->model[0] = '\0';
    if (!dp_file_field(path, "GPU UUID:", out->uuid, FIELD))
        out->uuid[0] = '\0';
    bool has_minor = dp_file_field(path, "Device Minor:", minor, FIELD) && minor[0];
    char *device = dp_format("%s/dev/nvidia%s", root, has_minor ? minor : "");
    char *node = dp_format("%s/sys/bus/pci/devices/%s/numa_node", root, address);
    bool is_usable = has_minor && access(device, R_OK | W_OK) == 0;
    out->node =
        dp_file_first_line(node, line, sizeof line) ? (int)strtol(line, NULL, 10) : DP_UNKNOWN_NODE;
    free(node);
    free(device);
    free(path);
    return is_usable;
}

static int read_in_bus_order(const char *root, gpu *gpus) {
    struct dirent **entries = NULL;
    char *folder = dp_format("%s/proc/driver/nvidia/gpus", root);
    int listed = scandir(folder, &entries, NULL, alphasort), count = 0;
    for (int i = 0; i < listed; i++) {
        if (entries[i]->d_name[0] != '.' && count < MOST_GPUS)
            count += read_gpu(root, entries[i]->d_name, &gpus[count]);
        free(entries[i]);
    }
    free(entries);
    free(folder);
    return count;
}

/* CUDA puts the fastest model first, unless it is told otherwise. */
static bool is_numbered_in_bus_order(const gpu *gpus, int count) {
    const char *order = getenv("CUDA_DEVICE_ORDER");
    for (int i = 1; i < count; i++) {
        if (strcmp(gpus[i].model, gpus[0].model) != 0)
            return order && strcmp(order, "PCI_BUS_ID") == 0;
    }
    return true;
}

/* `word` is a number or the start of a UUID. Returns false if it names no GPU. */
static bool look_up(const gpu *gpus, int count, const char *word, int *node) {
    int64_t index = -1;
    *node = DP_UNKNOWN_NODE;
    if (dp_parse_integer(word, &index)) {
        bool exists = index >= 0 && index < count;
        if (exists && is_numbered_in_bus_order(gpus, count))
            *node = gpus[index].node;
        return exists;
    }
    for (int i = 0; i < count; i++) {
        if (dp_starts_with(word, "GPU-") && dp_starts_with(gpus[i].uuid, word)) {
            *node = gpus[i].node;
            return true;
        }
    }
    return count > 0 && dp_starts_with(word, "MIG-");
}

/* As in CUDA, the list ends before the first word that names no GPU. */
static int visible_nodes(const gpu *gpus, int count, int *nodes) {
    const char *variable = getenv("CUDA_VISIBLE_DEVICES");
    if (!variable) {
        for (int i = 0; i < count; i++)
            nodes[i] = is_numbered_in_bus_order(gpus, count) ? gpus[i].node : DP_UNKNOWN_NODE;
        return count;
    }
    int visible = 0;
    char *list = dp_copy(variable), *rest = list;
    while (rest && visible < MOST_GPUS &&
           look_up(gpus, count, dp_trim(strsep(&rest, ",")), &nodes[visible]))
        visible++;
    free(list);
    return visible;
}

bool dp_gpu_nodes(const char *root, int ranks, int *nodes) {
    gpu gpus[MOST_GPUS];
    int by_number[MOST_GPUS];
    int visible = visible_nodes(gpus, read_in_bus_order(root, gpus), by_number);
    for (int rank = 0; rank < ranks; rank++)
        nodes[rank] = visible ? by_number[rank % visible] : DP_UNKNOWN_NODE;
    return visible > 0;
}
