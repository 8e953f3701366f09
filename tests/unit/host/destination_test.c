#include "tests/unit/host/suites.h"
#include "trainer/remote/destination.h"

static void no_option_of_a_connection_string_is_shown(void) {
    static const char *const labels[][2] = {
        {":s3,key=xyz:bucket/run", ":s3,***:bucket/run"},
        {"store,key='abc:xyz'", "store,***"},
        {":alias::s3,key=xyz:bucket", ":alias::s3,***:bucket"},
        {"store:runs/lr=1,batch=2", "store:runs/lr=1,batch=2"},
    };
    for (int i = 0; i < DP_COUNT(labels); i++) {
        dp_destination destination = dp_destination_parse(labels[i][0]);
        CHECK_TEXT(destination.label, labels[i][1]);
        CHECK_OWNED_TEXT(dp_destination_redact(&destination, labels[i][0]), labels[i][1]);
        dp_destination_free(&destination);
    }
}

HOST_SUITE("destination", TEST(no_option_of_a_connection_string_is_shown));
