#include "launcher/commands/doctor/rdma.h"

#include <dirent.h>
#include <linux/capability.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "common/alloc.h"
#include "common/files.h"
#include "common/units.h"

enum { LINE = 64, MOST_GIDS = 32 };

typedef struct {
    char adapter[LINE];
    int number;
    char *folder;
    char link[LINE]; /* InfiniBand, Ethernet, or something else for EFA. */
} port;

typedef struct {
    port *items; /* The active ones. */
    int count, adapters;
} ports;

static dp_strings names_in(const char *folder) {
    dp_strings names = {0};
    DIR *entries = opendir(folder);
    for (const struct dirent *entry; entries && (entry = readdir(entries));) {
        if (entry->d_name[0] != '.')
            dp_strings_add(&names, dp_copy(entry->d_name));
    }
    if (entries)
        closedir(entries);
    dp_strings_sort_unique(&names);
    return names;
}

/* Returns an empty text if the file cannot be read. */
static const char *attribute(const char *folder, const char *name, char line[LINE]) {
    char *path = dp_format("%s/%s", folder, name);
    if (!dp_file_first_line(path, line, LINE))
        line[0] = '\0';
    free(path);
    return dp_trim(line);
}

static void add_active_ports(const char *adapters, const char *adapter, ports *out) {
    char *folder = dp_format("%s/%s/ports", adapters, adapter), state[LINE];
    dp_strings numbers = names_in(folder);
    for (int i = 0; i < numbers.count; i++) {
        port p = {.number = (int)strtol(numbers.items[i], NULL, 10),
                  .folder = dp_format("%s/%s", folder, numbers.items[i])};
        snprintf(p.adapter, sizeof p.adapter, "%s", adapter);
        attribute(p.folder, "link_layer", p.link);
        if (strcmp(attribute(p.folder, "state", state), "4: ACTIVE") == 0)
            DP_APPEND(out->items, out->count, p);
        else
            free(p.folder);
    }
    dp_strings_free(&numbers);
    free(folder);
}

static ports find_ports(const char *root) {
    char *folder = dp_format("%s/sys/class/infiniband", root);
    dp_strings adapters = names_in(folder);
    ports found = {.adapters = adapters.count};
    for (int i = 0; i < adapters.count; i++)
        add_active_ports(folder, adapters.items[i], &found);
    dp_strings_free(&adapters);
    free(folder);
    return found;
}

static void free_ports(ports *all) {
    for (int i = 0; i < all->count; i++)
        free(all->items[i].folder);
    free(all->items);
}

static bool is_roce(const port *p) {
    return strcmp(p->link, "Ethernet") == 0;
}

static bool is_verbs(const port *p) {
    return is_roce(p) || strcmp(p->link, "InfiniBand") == 0;
}

/* Whether NCCL's own RDMA transport would take it. */
static bool is_chosen(const dp_exam *exam, const port *p) {
    const char *filter = dp_exam_setting(exam, "NCCL_IB_HCA");
    return is_verbs(p) && (!filter || dp_filter_admits(filter, p->adapter, p->number));
}

static bool net_is(const dp_exam *exam, const char *name) {
    const char *net = dp_exam_setting(exam, "NCCL_NET");
    return net && strcasecmp(net, name) == 0;
}

static bool is_turned_off(const dp_exam *exam) {
    return dp_exam_is_on(exam, "NCCL_IB_DISABLE") || net_is(exam, "Socket");
}

static bool is_roce_v2(const port *p, long index, bool over_ipv4) {
    char name[LINE], type[LINE], gid[LINE];
    snprintf(name, sizeof name, "gids/%ld", index);
    bool is_ipv4 = dp_starts_with(attribute(p->folder, name, gid), "0000:0000:0000:0000:0000:ffff");
    snprintf(name, sizeof name, "gid_attrs/types/%ld", index);
    return strcmp(attribute(p->folder, name, type), "RoCE v2") == 0 &&
           (is_ipv4 || (!over_ipv4 && !dp_starts_with(gid, "fe80")));
}

static void examine_gid(dp_exam *exam, const port *p) {
    const char *value = dp_exam_setting(exam, "NCCL_IB_GID_INDEX");
    long index = value ? strtol(value, NULL, 0) : -1, better = 0;
    if (index < 0 || is_roce_v2(p, index, false))
        return;
    while (better < MOST_GIDS && !is_roce_v2(p, better, true))
        better++;
    char *fix = better < MOST_GIDS ? dp_format("set nccl.ib_gid_index=%ld", better)
                                   : dp_copy("give the adapter's interface an IP address, and a "
                                             "container --network=host");
    dp_exam_add(exam, "rdma", DP_WARNING, fix,
                "NCCL_IB_GID_INDEX=%ld is no routable RoCE v2 address of %s:%d", index, p->adapter,
                p->number);
    free(fix);
}

static void list_ports(dp_exam *exam, const ports *all) {
    dp_text list = {0};
    for (const port *p = all->items; p < all->items + all->count; p++) {
        char rate[LINE];
        attribute(p->folder, "rate", rate);
        dp_text_add(&list, "%s%s:%d (%s%s%ld Gb/s)", list.data ? ", " : "", p->adapter, p->number,
                    is_roce(p)    ? "RoCE"
                    : is_verbs(p) ? p->link
                                  : "",
                    is_verbs(p) ? ", " : "", strtol(rate, NULL, 10));
    }
    dp_exam_add(exam, "rdma", DP_FINE, NULL, "%s", list.data);
    free(list.data);
}

/* What keeps NCCL from using RDMA, or NULL. */
static const char *obstacle(const dp_exam *exam, const ports *all, const char **fix) {
    int verbs = 0, chosen = 0;
    for (int i = 0; i < all->count; i++) {
        verbs += is_verbs(&all->items[i]);
        chosen += is_chosen(exam, &all->items[i]);
    }
    *fix = "use the profile ethernet.conf, or load the adapters' driver";
    if (all->adapters == 0)
        return "there is no RDMA adapter";
    *fix = "look at ibstat, the cables and the subnet manager";
    if (all->count == 0)
        return "no RDMA adapter has an active port";
    *fix = "start the container with --device /dev/infiniband, or load ib_uverbs";
    if (!dp_folder_has(exam->root, "dev/infiniband"))
        return "there are RDMA adapters, but no /dev/infiniband";
    *fix = "use the profile aws-efa.conf";
    if (verbs == 0)
        return net_is(exam, "IB") ? "no adapter has InfiniBand or RoCE" : NULL;
    *fix = "use the profile infiniband.conf or roce.conf, without that setting";
    if (is_turned_off(exam))
        return "NCCL_IB_DISABLE or NCCL_NET turns RDMA off";
    *fix = "name some of those above, or remove it";
    return chosen ? NULL : "NCCL_IB_HCA matches no active port";
}

void dp_examine_rdma(dp_exam *exam) {
    ports all = find_ports(exam->root);
    const char *fix = NULL, *cause = obstacle(exam, &all, &fix);
    if (all.count > 0)
        list_ports(exam, &all);
    if (cause && net_is(exam, "IB"))
        dp_exam_add(exam, "rdma", exam->uses_nccl ? DP_ERROR : DP_WARNING, fix,
                    "NCCL_NET is IB, but %s", cause);
    else if (cause && all.adapters > 0 && exam->has_gpus)
        dp_exam_add(exam, "rdma", DP_WARNING, fix, "%s, so sums between nodes go over TCP", cause);
    else if (all.count == 0)
        dp_exam_add(exam, "rdma", DP_FINE, NULL, "%s", cause);
    for (int i = 0; !cause && i < all.count; i++) {
        if (is_roce(&all.items[i]) && is_chosen(exam, &all.items[i]))
            examine_gid(exam, &all.items[i]);
    }
    free_ports(&all);
}

static bool may_lock_any_amount(const char *root) {
    static const char key[] = "CapEff:";
    char *path = dp_format("%s/proc/self/status", root);
    dp_text text = {0};
    dp_error ignored;
    bool was_read = dp_file_read(path, DP_MIB, &text, &ignored) == DP_OK && text.data;
    const char *field = was_read ? strstr(text.data, key) : NULL;
    bool may = field && (strtoull(field + strlen(key), NULL, 16) >> CAP_IPC_LOCK & 1);
    free(text.data);
    free(path);
    return may;
}

void dp_examine_memlock(dp_exam *exam, int64_t limit) {
    static const char fix[] = "run ulimit -l unlimited first. For Docker that is --ulimit "
                              "memlock=-1, and for systemd LimitMEMLOCK=infinity";
    if (limit == DP_NO_LIMIT || may_lock_any_amount(exam->root)) {
        dp_exam_add(exam, "memlock", DP_FINE, NULL, "any amount of memory may be locked");
        return;
    }
    ports all = find_ports(exam->root);
    const char *unused = NULL;
    bool uses_rdma = exam->has_gpus && !obstacle(exam, &all, &unused);
    free_ports(&all);
    /* Each connection locks several MiB. */
    bool must_fail = exam->uses_nccl && exam->spans_nodes && limit <= 8 * DP_MIB;
    dp_exam_add(exam, "memlock",
                !uses_rdma  ? DP_FINE
                : must_fail ? DP_ERROR
                            : DP_WARNING,
                uses_rdma ? fix : NULL, "%s may be locked, %s", dp_size_label(limit).text,
                uses_rdma ? "and NCCL locks all the buffers that it sends over RDMA"
                          : "which matters only with RDMA");
}
