#include <stdlib.h>
#include <string.h>

#include "common/error.h"
#include "common/secrets.h"
#include "common/text.h"
#include "tests/unit/host/suites.h"

static const char *const addresses[][2] = {
    {":s3,secret_access_key=DUMMY:bucket/x", ":s3,***:bucket/x"},
    {"mine,env_auth,key=DUMMY/a+b=:bucket/year=2020/*.txt", "mine,***:bucket/year=2020/*.txt"},
    {":sftp,pass='DUMMY: it''s',user=me:x", ":sftp,***:x"},
    {":sftp,pass=a DUMMY:x", ":sftp,***:x"},
    {":azureblob,sas_url=\"https://host/c?sig=DUMMY\":c/x", ":azureblob,***:c/x"},
    {":s3,endpoint=http://host:9000,key=DUMMY:bucket", ":s3,***:bucket"},
    {":azureblob,sas_url=https://host/c?sig=DUMMY", ":azureblob,***"},
    {":s3,endpoint=http://host,key=DUMMY", ":s3,***"},
    {"https://me:DUMMY@host/x", "https://***@host/x"},
    {"https://DUMMY@host/x", "https://***@host/x"},
    {"s3://id:DUMMY/a@b@bucket/x", "s3://***@bucket/x"},
    {"https://host/x?X-Amz-Signature=DUMMY&a=b", "https://host/x?***"},
};

static void an_address_keeps_all_but_its_secrets(void) {
    for (int i = 0; i < DP_COUNT(addresses); i++) {
        CHECK_OWNED_TEXT(dp_without_secrets(addresses[i][0]), addresses[i][1]);
        CHECK(!dp_holds_secrets(addresses[i][1]));
        CHECK(dp_lacks_its_secrets(addresses[i][1]) && !dp_lacks_its_secrets(addresses[i][0]));
    }
}

static void no_message_shows_them(void) {
    static const char *const around[][2] = {{"", ": not found"},
                                            {"there is no ", ""},
                                            {"unknown option '--checkpoint.mirror=", "'; see"},
                                            {"cannot read /home/me/", "/state.json: no"},
                                            {"data.train is [\"a\", \"", "\"] here"}};
    for (int i = 0; i < DP_COUNT(addresses); i++) {
        for (int j = 0; j < DP_COUNT(around); j++) {
            if (j == 3 && addresses[i][0][0] == 'm')
                continue; /* That is a folder's name. */
            dp_error err;
            dp_error_set(&err, "%s%s%s", around[j][0], addresses[i][0], around[j][1]);
            CHECK(!strstr(err.message, "DUMMY") && dp_starts_with(err.message, around[j][0]));
        }
    }
    CHECK_OWNED_TEXT(dp_without_secrets("unknown option '--env.PW=a DUMMY'; see"),
                     "unknown option '--env.PW=***'; see");
    CHECK_OWNED_TEXT(dp_without_secrets(":s3,key='a slip:DUMMY"), ":s3,***");
}

static void other_text_stays(void) {
    static const char *const texts[] = {"cannot read runs/optimizer=sgd,lr=0.1/a.txt: no such file",
                                        "lr=0.1,batch=8: no such folder",
                                        "runs/12:30,lr=1/a.txt: line 3",
                                        "found '5,optimizer.lr=0.1'",
                                        "NCCL_IB_HCA=mlx5_0:1,mlx5_1:1",
                                        "s3://bucket/me@home/part-?.txt",
                                        "http://host:8080/a@b",
                                        "env.OMP_NUM_THREADS=4",
                                        ",a=b ://@ ?a=b ="};
    for (int i = 0; i < DP_COUNT(texts); i++)
        CHECK_OWNED_TEXT(dp_without_secrets(texts[i]), texts[i]);
}

static void a_short_buffer_cuts_the_text(void) {
    char out[8];
    dp_hide_secrets("abcde,k=v:x", out, sizeof out);
    CHECK_OWNED_TEXT(dp_copy(out), "abcde,*");
}

HOST_SUITE("secrets", TEST(an_address_keeps_all_but_its_secrets), TEST(no_message_shows_them),
           TEST(other_text_stays), TEST(a_short_buffer_cuts_the_text));
