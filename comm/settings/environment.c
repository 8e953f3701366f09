/* Which settings are in force in this process, and where each comes from. */
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "comm/settings/settings.h"
#include "comm/settings/variables.h"
#include "common/files.h"
#include "common/log.h"

static const char environment[] = "environment", net_plugin[] = "NCCL_NET_PLUGIN";
static dp_strings exported_lines;
static bool has_exported_default;

/* An equal value keeps the origin that it had: a launcher, or this process, has exported it. */
static void override(dp_nccl_settings *settings, const char *name, const char *value,
                     const char *origin, bool secret) {
    const dp_nccl_setting *old = dp_nccl_settings_find(settings, name);
    if (old && origin == environment && strcmp(old->value, value) == 0)
        return;
    char *both = old ? dp_format("%s, over %s", origin, old->origin) : dp_copy(origin);
    secret |= old && old->secret;
    dp_nccl_settings_put(settings, name, value, both)->secret |= secret;
    free(both);
}

static void override_all(dp_nccl_settings *settings, const dp_nccl_settings *stronger) {
    for (const dp_nccl_setting *s = stronger->items; s && s < stronger->items + stronger->count;
         s++)
        override(settings, s->name, s->value, s->origin, s->secret);
}

/* This reads as NCCL does: nothing is trimmed or unquoted, and the first line for a name counts. */
static void read_system_line(dp_nccl_settings *settings, char *line, const char *origin,
                             dp_strings *doubts) {
    char *equals = strchr(line, '=');
    if (!equals || line[strspn(line, " \t")] == '#')
        return;
    *equals = '\0';
    if (strpbrk(line, " \t") || (unsigned char)line[0] > 0x7f)
        dp_strings_add(doubts, dp_format("%s: NCCL ignores '%.80s'; only the bare name may stand "
                                         "before the =",
                                         origin, line));
    else if (dp_nccl_concerns(line) && !dp_nccl_settings_find(settings, line))
        dp_nccl_settings_put(settings, line, equals + 1, origin);
}

static bool add_system_file(dp_nccl_settings *settings, const char *root, const char *path,
                            dp_strings *doubts) {
    char *full_path = dp_format("%s%s", root, path);
    dp_nccl_settings own = {0};
    dp_text text = {0};
    dp_error ignored;
    bool found =
        dp_is_regular_file(full_path) && dp_file_read(full_path, DP_MIB, &text, &ignored) == DP_OK;
    char *cursor = text.data;
    for (int number = 1; found && cursor; number++) {
        char *origin = dp_format("%s:%d", path, number);
        read_system_line(&own, strsep(&cursor, "\n"), origin, doubts);
        free(origin);
    }
    override_all(settings, &own);
    dp_nccl_settings_free(&own);
    free(text.data);
    free(full_path);
    return found;
}

/* NCCL asks the password database for the home folder, whatever HOME says. */
static void add_user_file(dp_nccl_settings *settings, const dp_nccl_settings *configured,
                          const char *root, dp_strings *doubts) {
    const dp_nccl_setting *setting = dp_nccl_settings_find(configured, "NCCL_CONF_FILE");
    const char *named = getenv("NCCL_CONF_FILE");
    if (!named && setting)
        named = setting->value;
    if (named && named[0]) {
        if (!add_system_file(settings, root, named, doubts))
            dp_strings_add(doubts, dp_format("NCCL_CONF_FILE: cannot read %.500s", named));
        return;
    }
    const struct passwd *user = getpwuid(getuid());
    char *path = user ? dp_format("%s/.nccl.conf", user->pw_dir) : NULL;
    if (path)
        add_system_file(settings, root, path, doubts);
    free(path);
}

/* NVIDIA's images set NCCL_NET_PLUGIN=spcx, which is no wish of the user's. It gives way to a
 * config that names a plugin, or a network that only Libfabric's plugin has. */
static bool displaces_preset(const dp_nccl_settings *configured) {
    const char *plugin = getenv(net_plugin);
    const dp_nccl_setting *network = dp_nccl_settings_find(configured, "NCCL_NET");
    return plugin && strcmp(plugin, "spcx") == 0 &&
           (dp_nccl_settings_find(configured, net_plugin) ||
            (network && !getenv("NCCL_NET") && strcasestr(network->value, "libfabric")));
}

static void add_environment(dp_nccl_settings *settings, bool without_preset) {
    for (char **entry = environ; *entry; entry++) {
        char *name = dp_copy_n(*entry, strcspn(*entry, "="));
        bool is_our_default = has_exported_default && strcmp(name, "NCCL_NVLS_ENABLE") == 0;
        bool is_displaced = without_preset && strcmp(name, net_plugin) == 0;
        const char *value = is_our_default || is_displaced ? NULL : getenv(name);
        if (value && (dp_nccl_concerns(name) || dp_nccl_settings_find(settings, name)))
            override(settings, name, value, environment, false);
        free(name);
    }
}

static bool asks_for_nvls(const dp_nccl_setting *algorithms) {
    return algorithms && !strchr(algorithms->value, '^') && strcasestr(algorithms->value, "nvls");
}

/* NVLS leaves the order of a sum to the switch, and that order can differ from call to call. */
static void avoid_nvls(dp_nccl_settings *settings, dp_strings *doubts) {
    const dp_nccl_setting *algorithms = dp_nccl_settings_find(settings, "NCCL_ALGO");
    const dp_nccl_setting *wish = dp_nccl_settings_find(settings, "NCCL_NVLS_ENABLE");
    if (!wish && asks_for_nvls(algorithms))
        wish = algorithms;
    if (!wish)
        dp_nccl_settings_put(settings, "NCCL_NVLS_ENABLE", "0", DP_NO_NVLS_ORIGIN);
    else if (strcmp(wish->value, "0") != 0)
        dp_strings_add(doubts, dp_format("%s: %s allows NVLS, whose sums may not repeat, so a "
                                         "resumed run is the same only to rounding; with "
                                         "comm.reduce=exact it is the same to the bit",
                                         wish->origin, wish->name));
}

static int by_name(const void *a, const void *b) {
    return strcmp(((const dp_nccl_setting *)a)->name, ((const dp_nccl_setting *)b)->name);
}

static dp_nccl_settings resolve(const dp_nccl_settings *configured, const char *root,
                                dp_strings *doubts) {
    dp_nccl_settings settings = {0};
    add_system_file(&settings, root, "/etc/nccl.conf", doubts);
    add_user_file(&settings, configured, root, doubts);
    override_all(&settings, configured);
    add_environment(&settings, displaces_preset(configured));
    if (configured->must_repeat)
        avoid_nvls(&settings, doubts);
    if (settings.count)
        qsort(settings.items, (size_t)settings.count, sizeof *settings.items, by_name);
    return settings;
}

dp_nccl_settings dp_nccl_settings_in_force(const dp_nccl_settings *configured,
                                           const char *system_root) {
    dp_strings doubts = {0};
    dp_nccl_settings settings = resolve(configured, system_root, &doubts);
    dp_strings_free(&doubts);
    return settings;
}

static dp_strings lines_of(const dp_nccl_settings *settings) {
    dp_strings lines = {0};
    for (int i = 0; i < settings->count; i++) {
        const dp_nccl_setting *s = &settings->items[i];
        char *line = dp_format("%s=%s (%s)", s->name, s->secret ? "<hidden>" : s->value, s->origin);
        dp_strings_add(&lines, dp_make_printable(line));
    }
    return lines;
}

dp_strings dp_nccl_settings_lines(const dp_nccl_settings *configured) {
    dp_nccl_settings settings = dp_nccl_settings_in_force(configured, "");
    dp_strings lines = lines_of(&settings);
    dp_nccl_settings_free(&settings);
    return lines;
}

static char *doubt_of(const dp_nccl_setting *setting) {
    /* Images that have an old NCCL set such names themselves. */
    if (dp_nccl_is_dropped(setting->name) && !dp_starts_with(setting->origin, environment))
        return dp_format("NCCL 2.19 reads %s, but 2.30 no longer does", setting->name);
    char *doubt = dp_nccl_doubt_name(setting->name);
    return doubt ? doubt : dp_nccl_doubt_value(setting->name, setting->value);
}

dp_strings dp_nccl_settings_doubts(const dp_nccl_settings *configured, const char *system_root) {
    dp_strings doubts = {0};
    dp_nccl_settings settings = resolve(configured, system_root, &doubts);
    for (int i = 0; i < settings.count; i++) {
        char *doubt = doubt_of(&settings.items[i]);
        if (doubt)
            dp_strings_add(&doubts, dp_format("%s: %s", settings.items[i].origin, doubt));
        free(doubt);
    }
    dp_nccl_settings_free(&settings);
    return doubts;
}

void dp_nccl_settings_warn(const dp_nccl_settings *configured) {
    dp_strings doubts = dp_nccl_settings_doubts(configured, "");
    for (int i = 0; i < doubts.count; i++)
        dp_log_warning("%s", doubts.items[i]);
    dp_strings_free(&doubts);
}

/* The system's files are exported too, although NCCL reads them: versions before 2.23 ignore
 * NCCL_CONF_FILE, and then other settings would be in force than those shown. */
void dp_nccl_settings_export(const dp_nccl_settings *configured) {
    if (displaces_preset(configured))
        unsetenv(net_plugin);
    dp_nccl_settings settings = dp_nccl_settings_in_force(configured, "");
    for (int i = 0; i < settings.count; i++) {
        setenv(settings.items[i].name, settings.items[i].value, 0);
        has_exported_default |= strcmp(settings.items[i].origin, DP_NO_NVLS_ORIGIN) == 0;
    }
    dp_strings_free(&exported_lines);
    exported_lines = lines_of(&settings);
    dp_nccl_settings_free(&settings);
}

const dp_strings *dp_nccl_exported_lines(void) {
    return &exported_lines;
}

bool dp_is_read_at_start(const char *name) {
    return dp_has_prefix_among(name, "LD_ OMP_ GOMP_ MALLOC_ GLIBC_");
}

/* MPI may load UCX or libfabric, which then keep what they have read for NCCL's plugins too. */
bool dp_is_read_by_mpi(const char *name) {
    return dp_has_prefix_among(name, "OMPI_ PMIX_ PRTE_ UCX_ UCC_ HCOLL_ FI_");
}
