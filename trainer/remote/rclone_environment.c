#include "trainer/remote/rclone_environment.h"

#include "common/host.h"

#include <stdlib.h>
#include <unistd.h>

/* These would make rclone skip work, wait for an answer, or write where we do not read. */
static const char *const withheld[] = {
    "RCLONE_DRY_RUN=",  "RCLONE_INTERACTIVE=", "RCLONE_PROGRESS=",
    "RCLONE_LOG_FILE=", "RCLONE_SYSLOG=",      "RCLONE_USE_JSON_LOG=",
};

static void suggest(dp_strings *environment, const char *name, const char *value) {
    if (value && !getenv(name))
        dp_strings_add(environment, dp_format("%s=%s", name, value));
}

static bool is_passed_on(const char *entry, dp_destination_kind kind) {
    for (int i = 0; i < DP_COUNT(withheld); i++)
        if (dp_starts_with(entry, withheld[i]))
            return false;
    /* rclone 1.60 cannot reach S3 at all while this is set. It gets RCLONE_CA_CERT instead. */
    return kind != DP_TO_S3 || !dp_starts_with(entry, "AWS_CA_BUNDLE=");
}

static void suggest_for_s3(dp_strings *environment) {
    const char *endpoint = dp_either_variable("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL");
    bool is_amazon = !endpoint && !dp_variable("RCLONE_S3_ENDPOINT");
    suggest(environment, "RCLONE_S3_PROVIDER", is_amazon ? "AWS" : "Other");
    suggest(environment, "RCLONE_S3_ENDPOINT", endpoint);
    suggest(environment, "RCLONE_S3_REGION",
            dp_either_variable("AWS_REGION", "AWS_DEFAULT_REGION"));
    suggest(environment, "RCLONE_CA_CERT", dp_variable("AWS_CA_BUNDLE"));
    suggest(environment, "RCLONE_S3_ENV_AUTH", "true");
    suggest(environment, "RCLONE_S3_NO_CHECK_BUCKET", "true");
    suggest(environment, "RCLONE_S3_CHUNK_SIZE", "16M");
    suggest(environment, "RCLONE_S3_UPLOAD_CONCURRENCY", "8");
    /* It would read a large file once more before sending it, and state.json has checksums. */
    suggest(environment, "RCLONE_S3_DISABLE_CHECKSUM", "true");
}

static void suggest_for_gcs(dp_strings *environment) {
    suggest(environment, "RCLONE_GCS_ENV_AUTH", "true");
    suggest(environment, "RCLONE_GCS_NO_CHECK_BUCKET", "true");
    /* A bucket with uniform access refuses objects that bring their own ACL. */
    suggest(environment, "RCLONE_GCS_BUCKET_POLICY_ONLY", "true");
}

dp_strings dp_rclone_environment(dp_destination_kind kind, bool brief) {
    dp_strings environment = {0};
    for (char **entry = environ; *entry; entry++)
        if (is_passed_on(*entry, kind))
            dp_strings_add(&environment, dp_copy(*entry));
    suggest(&environment, "RCLONE_ASK_PASSWORD", "false");
    suggest(&environment, "RCLONE_CONTIMEOUT", "5s");
    suggest(&environment, "RCLONE_TIMEOUT", brief ? "10s" : "60s");
    suggest(&environment, "RCLONE_RETRIES", "1");
    suggest(&environment, "RCLONE_LOW_LEVEL_RETRIES", brief ? "2" : "5");
    /* While an SFTP server hashes a large file, the upload would seem stuck. */
    suggest(&environment, "RCLONE_SFTP_DISABLE_HASHCHECK", "true");
    if (kind == DP_TO_S3)
        suggest_for_s3(&environment);
    if (kind == DP_TO_GCS)
        suggest_for_gcs(&environment);
    dp_strings_add(&environment, NULL);
    return environment;
}
