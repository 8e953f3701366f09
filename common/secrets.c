#include "common/secrets.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "common/alloc.h"
#include "common/text.h"

#define LOWER_NAME "abcdefghijklmnopqrstuvwxyz0123456789_"
#define ANY_NAME LOWER_NAME "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define SPACES " \t\n"

/* A part of a name lies between underscores. */
static bool is_whole_part(const char *text, const char *at, const char *word) {
    size_t length = strlen(word);
    return strncasecmp(at, word, length) == 0 && (at == text || !isalnum((unsigned char)at[-1])) &&
           !isalnum((unsigned char)at[length]);
}

/* The keys among these number InfiniBand's partitions and memory regions. */
static size_t length_of_lookalike(const char *text, const char *at) {
    static const char *const lookalikes[] = {"TOKENIZERS",  "TOKENIZER", "IB_PKEY",
                                             "OPENIB_PKEY", "RKEY",      "MKEY"};
    for (int i = 0; i < DP_COUNT(lookalikes); i++) {
        if (is_whole_part(text, at, lookalikes[i]))
            return strlen(lookalikes[i]);
    }
    return 0;
}

bool dp_names_a_secret(const char *text) {
    static const char *const words[] = {"KEY",    "TOKEN",      "SECRET",     "PASSWORD",
                                        "PASSWD", "PASSPHRASE", "CREDENTIAL", "AUTH"};
    for (const char *at = text; *at; at += dp_max(1, (int64_t)length_of_lookalike(text, at))) {
        for (int i = 0; i < DP_COUNT(words) && !length_of_lookalike(text, at); i++) {
            if (strncasecmp(at, words[i], strlen(words[i])) == 0)
                return true;
        }
        if (is_whole_part(text, at, "PASS") || is_whole_part(text, at, "SAS"))
            return true;
    }
    return false;
}

bool dp_variable_is_secret(const char *name) {
    /* These tune the libraries under a job. docs/nccl.md has the same list. */
    static const char *const harmless[] = {
        "NCCL_",   "FI_",    "UCX_",     "UCC_",   "OFI_NCCL_",   "SHARP_",  "HCOLL_",
        "OMPI_",   "PMIX_",  "PRTE_",    "OMP_",   "GOMP_",       "KMP_",    "MKL_",
        "ONEDNN_", "DNNL_",  "MALLOC_",  "GLIBC_", "LD_",         "CUDA_",   "CUBLAS",
        "CUDNN_",  "TORCH_", "PYTORCH_", "GLOO_",  "TOKENIZERS_", "DPTRAIN_"};
    for (int i = 0; i < DP_COUNT(harmless); i++) {
        if (dp_starts_with(name, harmless[i]))
            return dp_names_a_secret(name);
    }
    return true;
}

/* Each function below looks at one place in a text, and returns where a secret that starts there
 * ends, or NULL. Where a slip leaves doubt, they hide too much. */

static bool follows(const char *text, const char *at, const char *word) {
    size_t length = strlen(word);
    return (size_t)(at - text) >= length && strncmp(at - length, word, length) == 0;
}

/* Goes back from `at` over letters, digits and `others`, and returns where it stopped. */
static const char *run_before(const char *text, const char *at, const char *others) {
    while (at > text && (isalnum((unsigned char)at[-1]) || (unsigned char)at[-1] > 0x7f ||
                         strchr(others, at[-1])))
        at--;
    return at;
}

/* This leaves out the quote or the colon that a message puts after a name. */
static const char *end_of_word(const char *at) {
    const char *end = at + strcspn(at, SPACES);
    end -= end > at && *end && strchr(":;", end[-1]);
    return end - (end > at && strchr("'\"", end[-1]));
}

/* To rclone a remote is ":backend" or "name". A folder such as runs/lr=0.1,batch=8 is neither. */
static bool ends_a_remote(const char *text, const char *comma) {
    const char *name = run_before(text, comma, "_.+@-");
    if (name == comma)
        return false;
    if (name == text || strchr(SPACES "'\"[(", name[-1]))
        return true;
    const char *before = run_before(text, name, "_.+@-=");
    return !isdigit((unsigned char)*name) &&
           (name[-1] == ':' || (name[-1] == '=' && !follows(text, before, "/")));
}

static const char *first_colon_outside_quotes(const char *at) {
    char quote = '\0';
    for (; *at && (quote || *at != ':'); at++) {
        if (*at == quote)
            quote = '\0';
        else if (!quote && strchr("'\"", *at))
            quote = *at;
    }
    return at;
}

/* A colon that should have been quoted does not end the options, so the last one counts. */
static const char *end_of_options(const char *text, const char *at) {
    if (!follows(text, at, ",") || at[strspn(at, ANY_NAME ",-")] != '=' ||
        !ends_a_remote(text, at - 1))
        return NULL;
    const char *first = first_colon_outside_quotes(at);
    if (!*first)
        return first;
    const char *end = end_of_word(first + 1), *last = memrchr(first, ':', (size_t)(end - first));
    bool is_path =
        strcspn(last, ",?") >= (size_t)(end - last) || !memchr(last, '=', (size_t)(end - last));
    return is_path ? last : end;
}

/* A password may hold a slash, which a colon before it gives away unless a port follows that. */
static const char *end_of_login(const char *text, const char *at) {
    if (!follows(text, at, "://"))
        return NULL;
    const char *sign = memrchr(at, '@', strcspn(at, SPACES)), *slash = at + strcspn(at, "/");
    const char *colon = memchr(at, ':', (size_t)(slash - at));
    bool has_password = colon && colon + 1 + strspn(colon + 1, "0123456789") < slash;
    return sign && (has_password || memchr(at, '@', (size_t)(slash - at))) ? sign : NULL;
}

static const char *end_of_query(const char *text, const char *at) {
    if (!follows(text, at, "?") || at[strspn(at, ANY_NAME "-")] != '=')
        return NULL;
    const char *start = at;
    while (start > text && !isspace((unsigned char)start[-1]))
        start--;
    const char *scheme = strstr(start, "://");
    return scheme && scheme < at ? end_of_word(at) : NULL;
}

/* A value may hold spaces, so it runs to the quote that closes the word, or else to the end. */
static const char *end_of_variable(const char *text, const char *at) {
    if (!follows(text, at, "="))
        return NULL;
    const char *start = run_before(text, at - 1, "_");
    char name[128] = "";
    memcpy(name, start, (size_t)dp_min(at - 1 - start, sizeof name - 1));
    if (!follows(text, start, "env.") || !dp_variable_is_secret(name))
        return NULL;
    const char *quote = strrchr(at, '\'');
    return quote && memchr(text, '\'', (size_t)(at - text)) ? quote : at + strlen(at);
}

static const char *end_of_secret(const char *text, const char *at) {
    const char *end = end_of_options(text, at);
    end = end ? end : end_of_login(text, at);
    end = end ? end : end_of_query(text, at);
    return end ? end : end_of_variable(text, at);
}

void dp_hide_secrets(const char *text, char *out, size_t capacity) {
    size_t used = 0;
    for (const char *at = text; *at && used + 1 < capacity;) {
        const char *end = end_of_secret(text, at);
        bool hides = end && end > at;
        size_t length = hides ? strnlen(DP_HIDDEN, capacity - used - 1) : 1;
        memcpy(out + used, hides ? DP_HIDDEN : at, length);
        used += length;
        at = hides ? end : at + 1;
    }
    out[used] = '\0';
}

char *dp_without_secrets(const char *text) {
    size_t capacity = strlen(text) * strlen(DP_HIDDEN) + 1;
    char *copy = dp_alloc(capacity, 1);
    dp_hide_secrets(text, copy, capacity);
    return copy;
}

bool dp_holds_secrets(const char *text) {
    char *shown = dp_without_secrets(text);
    bool differs = strcmp(shown, text) != 0;
    free(shown);
    return differs;
}

bool dp_lacks_its_secrets(const char *address) {
    return strstr(address, "," DP_HIDDEN) || strstr(address, "://" DP_HIDDEN "@") ||
           strstr(address, "?" DP_HIDDEN);
}
