#include "trainer/remote/hub/settings.h"

#include <ctype.h>
#include <math.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/files.h"
#include "common/host.h"
#include "common/units.h"

static bool is_on(const char *value) {
    bool on = false;
    return value && (strcmp(value, "1") == 0 || (dp_parse_bool(value, &on) && on));
}

static long seconds_in(const char *name, long fallback) {
    const char *value = dp_variable(name);
    double seconds = 0;
    if (!value || !dp_parse_number(value, &seconds) || seconds <= 0)
        return fallback;
    return (long)fmin(ceil(seconds), 3600);
}

static char *expanded(const char *path) {
    dp_error ignored;
    char *result = NULL;
    return dp_path_expand(path, &result, &ignored) == DP_OK ? result : dp_copy(path);
}

/* `path` if there is one, or else `name` in `folder`. */
static char *path_or(const char *path, const char *folder, const char *name) {
    return path ? expanded(path) : dp_format("%s/%s", folder, name);
}

static char *find_home(void) {
    const char *user_home = dp_variable("HOME");
    if (!user_home) {
        const struct passwd *user = getpwuid(getuid());
        user_home = user ? user->pw_dir : ".";
    }
    char *caches = path_or(dp_variable("XDG_CACHE_HOME"), user_home, ".cache");
    char *home = path_or(dp_variable("HF_HOME"), caches, "huggingface");
    free(caches);
    return home;
}

static char *find_token(const char *home) {
    const char *given = dp_either_variable("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN");
    char *path = path_or(dp_variable("HF_TOKEN_PATH"), home, "token");
    dp_text text = {0};
    dp_error ignored;
    if (given)
        dp_text_add(&text, "%s", given);
    else
        dp_file_read(path, 64 * DP_KIB, &text, &ignored);
    const char *trimmed = text.data ? dp_trim(text.data) : "";
    char *token = *trimmed ? dp_copy(trimmed) : NULL;
    free(text.data);
    free(path);
    return token;
}

static char *find_endpoint(void) {
    const char *given = dp_variable("HF_ENDPOINT");
    char *endpoint = dp_copy(given ? given : "https://huggingface.co");
    for (size_t end = strlen(endpoint); end > 0 && endpoint[end - 1] == '/'; end--)
        endpoint[end - 1] = '\0';
    return endpoint;
}

dp_status dp_hub_settings_read(dp_hub_settings *s, dp_error *err) {
    char *home = find_home();
    const char *certificates = dp_either_variable("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE");
    certificates = certificates ? certificates : dp_variable("CURL_CA_BUNDLE");
    *s = (dp_hub_settings){
        .endpoint = find_endpoint(),
        .cache = path_or(dp_either_variable("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"), home, "hub"),
        .token = is_on(dp_variable("HF_HUB_DISABLE_IMPLICIT_TOKEN")) ? NULL : find_token(home),
        .certificates = certificates ? dp_copy(certificates) : NULL,
        .offline = is_on(dp_either_variable("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE")),
        .query_timeout = seconds_in("HF_HUB_ETAG_TIMEOUT", 10),
        .stall_timeout = seconds_in("HF_HUB_DOWNLOAD_TIMEOUT", 30),
    };
    free(home);
    if (!dp_starts_with(s->endpoint, "https://") && !dp_starts_with(s->endpoint, "http://"))
        return dp_fail(err, DP_BAD_INPUT, "HF_ENDPOINT must start with https:// or http://");
    for (const char *c = s->token; c && *c; c++) {
        if (!isgraph((unsigned char)*c))
            return dp_fail(err, DP_BAD_INPUT,
                           "the Hugging Face token (HF_TOKEN) has a space or an odd character");
    }
    return DP_OK;
}

void dp_hub_settings_free(dp_hub_settings *s) {
    free(s->endpoint);
    free(s->cache);
    free(s->token);
    free(s->certificates);
    *s = (dp_hub_settings){0};
}
