#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "comm/settings/settings.h"
#include "comm/settings/variables.h"
#include "common/text.h"
#include "tests/unit/host/sandbox.h"
#include "tests/unit/host/suites.h"

/* "NAME=value;" for each. Also frees the settings. */
static char *listing(dp_nccl_settings *settings) {
    dp_text text = {0};
    for (int i = 0; i < settings->count; i++)
        dp_text_add(&text, "%s=%s;", settings->items[i].name, settings->items[i].value);
    dp_nccl_settings_free(settings);
    return text.data;
}

static char *value_of(const char *short_name, const char *typed) {
    char *name = dp_nccl_full_name(short_name), *value = NULL;
    dp_nccl_settings settings = {0};
    dp_error err;
    set_context("%s: %s", short_name, typed);
    if (dp_nccl_settings_set(&settings, name, typed, "here", &err) == DP_OK)
        value = dp_copy(settings.items[0].value);
    dp_nccl_settings_free(&settings);
    free(name);
    return value ? value : dp_format("! %s", err.message);
}

static void check_owned_part(char *text, const char *part) {
    CHECK_CONTAINS(text ? text : "(nothing)", part);
    free(text);
}

static void values_become_what_nccl_reads(void) {
    static const char *const cases[][3] = {
        {"nccl_p2p_disable", "true", "1"},
        {"NCCL_IB_DISABLE", "off", "0"},
        {"buffsize", "4M", "4194304"},
        {"ib_gid_index", "-1", "-1"},
        {"ib_timeout", "022", "22"},
        {"ib_pkey", "0x7fff", "0x7fff"},
        {"ib_hca", "=mlx5_0:1, =mlx5_1:1", "=mlx5_0:1,mlx5_1:1"},
        {"socket_ifname", "^docker0,^lo", "^docker0,lo"},
        {"socket_ifname", "eth0 eth1", "eth0,eth1"},
        {"socket_family", "af_inet6", "AF_INET6"},
        {"algo", "ring, Tree", "ring,Tree"},
        {"algo", "Ring; allreduce: ^NVLS, ^PAT", "Ring;allreduce:^NVLS,PAT"},
        {"proto", "^LL128", "^LL128"},
        {"p2p_level", "nvl", "nvl"},
        {"p2p_level", "2", "2"},
        {"net_gdr_level", "false", "LOC"},
        {"debug", "off", "NONE"},
        {"net_plugin", "no", "none"},
        {"thread_thresholds", "8,8,64", "8 8 64"},
        {"hostid", "4K", "4K"},
        {"debug_file", "${TEST_FOLDER}/%h.log", "/x/%h.log"},
        {"of_a_plugin", "1k", "1024"},
        {"algo", "", ""},
    };
    setenv("TEST_FOLDER", "/x", 1);
    for (int i = 0; i < DP_COUNT(cases); i++)
        CHECK_OWNED_TEXT(value_of(cases[i][0], cases[i][1]), cases[i][2]);
}

static void values_that_nccl_would_misread_are_refused(void) {
    static const char *const cases[][3] = {
        {"algo", "Rnig", "did you mean Ring?"},
        {"algo", "Ring,LL", "'LL' is none of Ring Tree"},
        {"algo", "Ring,^Tree", "go before the whole list"},
        {"algo", "Ring;Tree", "as in allreduce:Tree"},
        {"algo", "alreduce:Tree", "did you mean AllReduce?"},
        {"algo", "^", "the list is empty"},
        {"algo", ";", "the list is empty"},
        {"proto", "LL64", "is none of Simple LL LL128"},
        {"debug", "true", "is none of NONE VERSION WARN"},
        {"debug", "warning", "did you mean WARN?"},
        {"p2p_level", "NVLink", "is none of LOC NVL"},
        {"ib_timeout", "10m", "expected a whole number"},
        {"buffsize", "large", "expected a size"},
        {"a=b", "1", "is not a variable's name"},
        {"NCCL_", "1", "is not a variable's name"},
    };
    for (int i = 0; i < DP_COUNT(cases); i++)
        check_owned_part(value_of(cases[i][0], cases[i][1]), cases[i][2]);
}

static void names_that_nccl_does_not_read_draw_advice(void) {
    static const char *const cases[][2] = {
        {"NCCL_IB_DISABLED", "did you mean NCCL_IB_DISABLE?"},
        {"NCCL_SOCKET_IF_NAME", "did you mean NCCL_SOCKET_IFNAME?"},
        {"NCCL_IB_GDR_LEVEL", "did you mean NCCL_NET_GDR_LEVEL?"},
        {"NCCL_QUANTUM_LINK", "a newer version may; the nearest name is NCCL_"},
        {"NCCL_TIMEOUT", "comm.timeout"},
        {"NCCL_BLOCKING_WAIT", "TORCH_NCCL_BLOCKING_WAIT"},
        {"NCCL_FI_PROVIDER", "set FI_PROVIDER in the env section"},
        {"NCCL_VERSION", "a label"},
    };
    static const char *const fine[] = {"NCCL_ALGO", "NCCL_WORK_FIFO_BYTES", "NCCL_WORK_FIFO_DEPTH",
                                       "NCCL_SHARP_DISABLE", "TORCH_NCCL_BLOCKING_WAIT"};
    for (int i = 0; i < DP_COUNT(cases); i++)
        check_owned_part(dp_nccl_doubt_name(cases[i][0]), cases[i][1]);
    for (int i = 0; i < DP_COUNT(fine); i++)
        CHECK_THAT(!dp_nccl_doubt_name(fine[i]), "%s", fine[i]);
}

static void raw_values_are_judged_as_nccl_reads_them(void) {
    check_owned_part(dp_nccl_doubt_value("NCCL_P2P_DISABLE", "true"), "true as 0; write 1");
    check_owned_part(dp_nccl_doubt_value("NCCL_BUFFSIZE", "4M"), "4M as 4; write 4194304");
    check_owned_part(dp_nccl_doubt_value("NCCL_IB_TIMEOUT", "020"), "020 as 16; write 20");
    check_owned_part(dp_nccl_doubt_value("NCCL_IB_TIMEOUT", "600"), "an exponent");
    check_owned_part(dp_nccl_doubt_value("NCCL_IB_HCA", "a, b"), "write a,b");
    check_owned_part(dp_nccl_doubt_value("NCCL_DEBUG", "\"INFO\""), "did you mean INFO?");
    check_owned_part(dp_nccl_doubt_value("NCCL_TOPO_FILE", "~/t.xml"), "does not expand");
    CHECK(!dp_nccl_doubt_value("NCCL_P2P_DISABLE", "false"));
    CHECK(!dp_nccl_doubt_value("NCCL_ALGO", "ring,tree"));
    CHECK(!dp_nccl_doubt_value("NCCL_ALGO", ""));
}

static bool is_secret(const char *name, const char *typed) {
    dp_nccl_settings settings = {0};
    dp_error err;
    REQUIRE_OK(dp_nccl_settings_set(&settings, name, typed, "here", &err), &err);
    bool secret = settings.items[0].secret;
    dp_nccl_settings_free(&settings);
    return secret;
}

static void only_values_under_a_harmless_prefix_are_no_secrets(void) {
    setenv("TEST_TOKEN", "x", 1);
    CHECK(is_secret("HF_TOKEN", "x") && is_secret("AWS_SECRET_ACCESS_KEY", "x"));
    CHECK(is_secret("PGPASSWORD", "x") && is_secret("GITHUB_PAT", "x") && is_secret("A", "1"));
    CHECK(is_secret("TORCH_HOME", "http://me:word@host") && is_secret("FI_A", "${TEST_TOKEN}"));
    CHECK(is_secret("TORCH_HUB_TOKEN", "x") && !is_secret("OMP_NUM_THREADS", "1"));
    CHECK(!is_secret("TOKENIZERS_PARALLELISM", "false") && !is_secret("UCX_IB_PKEY", "1"));
    CHECK(!is_secret("TORCH_HOME", "http://host/a@b"));
    CHECK(is_secret("TORCH_HFTOKEN", "x") && is_secret("CUDA_MYSECRETS", "x"));
    CHECK(is_secret("OMPI_dbpassword2", "x") && is_secret("FI_ACCESSKEYID", "x"));
    CHECK(is_secret("LD_CREDENTIALFILE", "x") && is_secret("TORCH_OAUTH2", "x"));
    CHECK(is_secret("TOKENIZERS_HFTOKEN", "x") && is_secret("TORCH_PKEY", "x"));
    CHECK(is_secret("TORCH_DB_PASS", "x") && !is_secret("UCX_BYPASS", "1"));
}

static void files_may_be_written_for_a_shell_or_on_windows(void) {
    enter_sandbox();
    write_file("nccl.conf",
               "\xef\xbb\xbf# Comment\r\n\r\nNCCL_A=old\r\nexport NCCL_B = ^lo,a#b # c\n"
               "NCCL_C=\"x # y\" # z\nNCCL_D==eth0\nNCCL_E=\nNCCL_A='new'");
    dp_nccl_settings settings = {0};
    dp_error err;
    REQUIRE_OK(dp_nccl_settings_read(&settings, "nccl.conf", &err), &err);
    CHECK_OWNED_TEXT(listing(&settings),
                     "NCCL_A=new;NCCL_B=^lo,a#b;NCCL_C=x # y;NCCL_D==eth0;NCCL_E=;");
}

static void check_refusal(const char *path, const char *reason) {
    dp_nccl_settings settings = {0};
    dp_error err = {""};
    CHECK_INT(dp_nccl_settings_read(&settings, path, &err), DP_BAD_INPUT);
    CHECK_CONTAINS(err.message, reason);
    dp_nccl_settings_free(&settings);
}

static void bad_files_are_refused_with_their_line(void) {
    enter_sandbox();
    write_file("a", "NCCL_A=1\n\nNCCL_B 2\n");
    write_file("b", "# x\nLD_PRELOAD=x\n");
    write_bytes("utf16", "N\0C\0", 4);
    check_refusal("a", "a:3: expected NAME=value");
    check_refusal("b", "b:2: 'LD_PRELOAD' does not start with NCCL_");
    check_refusal("utf16", "utf16:1: it is not UTF-8 text");
    check_refusal("missing", "cannot read missing");
}

static void forget_nccl_variables(void) {
    for (char **entry = environ; *entry;) {
        char *name = dp_copy_n(*entry, strcspn(*entry, "="));
        bool forgotten = dp_nccl_concerns(name) && unsetenv(name) == 0;
        entry = forgotten ? environ : entry + 1;
        free(name);
    }
}

static char *origins(const dp_nccl_settings *configured, const char *root) {
    dp_nccl_settings settings = dp_nccl_settings_in_force(configured, root);
    dp_text text = {0};
    for (const dp_nccl_setting *s = settings.items; s < settings.items + settings.count; s++)
        dp_text_add(&text, "%s=%s (%s);", s->name, s->value, s->origin);
    dp_nccl_settings_free(&settings);
    return text.data;
}

static void each_source_wins_over_the_weaker_ones(void) {
    const char *root = enter_sandbox();
    char *user_file = dp_format(".%s/.nccl.conf", getpwuid(getuid())->pw_dir);
    write_file("etc/nccl.conf", "# NCCL_A=0\nNCCL_A=1\nNCCL_A=9\nNCCL_B=1\nexport NCCL_E=1\n");
    write_file(user_file, "NCCL_B=2\nNCCL_C=2");
    write_file("other.conf", "NCCL_B=5\n");
    dp_nccl_settings configured = {0};
    dp_nccl_settings_put(&configured, "NCCL_C", "3", "job:1");
    dp_nccl_settings_put(&configured, "NCCL_D", "3", "job:2");
    forget_nccl_variables();
    setenv("NCCL_D", "4", 1);
    setenv("NCCL_VERSION", "2.19.3", 1);
    char *wanted = dp_format("NCCL_A=1 (/etc/nccl.conf:2);NCCL_B=2 (%s:1, over /etc/nccl.conf:4);"
                             "NCCL_C=3 (job:1, over %s:2);NCCL_D=4 (environment, over job:2);",
                             user_file + 1, user_file + 1);
    CHECK_OWNED_TEXT(origins(&configured, root), wanted);
    setenv("NCCL_CONF_FILE", "/other.conf", 1);
    check_owned_part(origins(&configured, root), "NCCL_B=5 (/other.conf:1, over /etc/nccl.conf:4);"
                                                 "NCCL_C=3 (job:1);");
    dp_strings doubts = dp_nccl_settings_doubts(&configured, root);
    CHECK_CONTAINS(doubts.items[0], "/etc/nccl.conf:5: NCCL ignores 'export NCCL_E'");
    forget_nccl_variables();
    dp_strings_free(&doubts);
    dp_nccl_settings_free(&configured);
    free(wanted);
    free(user_file);
}

/* What NCCL would find, if the environment has `plugin` and the config sets `name`. */
static const char *plugin_after(const char *plugin, const char *name, const char *value) {
    dp_nccl_settings configured = {0};
    forget_nccl_variables();
    setenv("NCCL_NET_PLUGIN", plugin, 1);
    dp_nccl_settings_put(&configured, name, value, "job:1");
    dp_strings lines = dp_nccl_settings_lines(&configured);
    dp_nccl_settings_export(&configured);
    CHECK_INT(dp_nccl_exported_lines()->count, lines.count);
    for (int i = 0; i < lines.count; i++)
        CHECK_CONTAINS(dp_nccl_exported_lines()->items[i], lines.items[i]);
    dp_strings_free(&lines);
    dp_nccl_settings_free(&configured);
    const char *found = getenv("NCCL_NET_PLUGIN");
    return found ? found : "unset";
}

static void an_images_plugin_gives_way_to_the_config(void) {
    CHECK_CONTAINS(plugin_after("spcx", "NCCL_NET_PLUGIN", "ofi"), "ofi");
    CHECK_CONTAINS(plugin_after("spcx", "NCCL_NET", "AWS Libfabric"), "unset");
    CHECK_CONTAINS(plugin_after("spcx", "NCCL_DEBUG", "WARN"), "spcx");
    CHECK_CONTAINS(plugin_after("mine", "NCCL_NET_PLUGIN", "ofi"), "mine");
    forget_nccl_variables();
}

HOST_SUITE("nccl_settings", TEST(values_become_what_nccl_reads),
           TEST(values_that_nccl_would_misread_are_refused),
           TEST(names_that_nccl_does_not_read_draw_advice),
           TEST(raw_values_are_judged_as_nccl_reads_them),
           TEST(only_values_under_a_harmless_prefix_are_no_secrets),
           TEST(files_may_be_written_for_a_shell_or_on_windows),
           TEST(bad_files_are_refused_with_their_line), TEST(each_source_wins_over_the_weaker_ones),
           TEST(an_images_plugin_gives_way_to_the_config));
