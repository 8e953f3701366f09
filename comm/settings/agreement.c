#include "comm/settings/agreement.h"

#include <stdlib.h>
#include <string.h>

#include "comm/group.h"
#include "comm/settings/variables.h"
#include "common/alloc.h"

/* These variables are meant to differ between ranks. */
static const char per_rank[] = "NCCL_HOSTID NCCL_CONF_FILE NCCL_DEBUG_FILE NCCL_TOPO_DUMP_FILE "
                               "NCCL_GRAPH_DUMP_FILE NCCL_PROXY_CPUSET NCCL_RAS_ADDR";

/* The host's name, and then a NAME=value line for each setting. */
static char *describe(const dp_group *group, const dp_nccl_settings *configured) {
    dp_nccl_settings settings = dp_nccl_settings_in_force(configured, "");
    dp_text text = {0};
    dp_text_add(&text, "%s", group->host);
    for (int i = 0; i < settings.count; i++) {
        const dp_nccl_setting *s = &settings.items[i];
        if (dp_nccl_concerns(s->name) && !s->secret && !dp_has_prefix_among(s->name, per_rank))
            dp_text_add(&text, "\n%s=%.*s", s->name, (int)strcspn(s->value, "\n"), s->value);
    }
    dp_nccl_settings_free(&settings);
    return text.data;
}

/* Leaves only the host's name in the description. */
static void parse(char *description, dp_nccl_settings *settings, dp_strings *names) {
    strsep(&description, "\n");
    while (description) {
        char *value = strsep(&description, "\n");
        const char *name = strsep(&value, "=");
        dp_nccl_settings_put(settings, name, value, "");
        dp_strings_add(names, dp_copy(name));
    }
}

/* To NCCL an empty variable is an unset one. */
static const char *value_in(const dp_nccl_settings *settings, const char *name) {
    const dp_nccl_setting *setting = dp_nccl_settings_find(settings, name);
    return setting && setting->value[0] ? setting->value : "unset";
}

static void compare(const char *name, const dp_nccl_settings *ranks, const dp_strings *hosts,
                    dp_strings *disagreements) {
    int first = 0, others = 0;
    for (int rank = hosts->count - 1; rank > 0; rank--) {
        if (strcmp(value_in(&ranks[rank], name), value_in(&ranks[0], name)) != 0) {
            first = rank;
            others++;
        }
    }
    if (others)
        dp_strings_add(disagreements,
                       dp_format("%s is %.200s on rank 0 (%s) but %.200s on rank %d (%s); %d of %d "
                                 "ranks differ from rank 0. Set it in the config alone, which "
                                 "reaches every node",
                                 name, value_in(&ranks[0], name), hosts->items[0],
                                 value_in(&ranks[first], name), first, hosts->items[first], others,
                                 hosts->count));
}

static void compare_all(dp_strings *descriptions, dp_strings *disagreements) {
    dp_nccl_settings *ranks = DP_NEW_ARRAY(dp_nccl_settings, descriptions->count);
    dp_strings names = {0};
    for (int rank = 0; rank < descriptions->count; rank++)
        parse(descriptions->items[rank], &ranks[rank], &names);
    dp_strings_sort_unique(&names);
    for (int i = 0; i < names.count; i++)
        compare(names.items[i], ranks, descriptions, disagreements);
    for (int rank = 0; rank < descriptions->count; rank++)
        dp_nccl_settings_free(&ranks[rank]);
    free(ranks);
    dp_strings_free(&names);
}

dp_status dp_nccl_compare_ranks(dp_group *group, const dp_nccl_settings *configured,
                                dp_strings *disagreements, dp_error *err) {
    char *mine = describe(group, configured);
    dp_strings descriptions = {0};
    dp_status status = dp_group_gather_text(group, mine, &descriptions, err);
    if (status == DP_OK && group->rank == 0)
        compare_all(&descriptions, disagreements);
    dp_strings_free(&descriptions);
    free(mine);
    return status;
}
