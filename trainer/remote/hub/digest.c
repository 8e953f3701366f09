#include "trainer/remote/hub/digest.h"

#include <errno.h>
#include <inttypes.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/alloc.h"

static dp_status feed_file(EVP_MD_CTX *digest, int descriptor, int64_t size, dp_ticker ticker,
                           dp_error *err) {
    char *piece = dp_alloc(DP_MIB, 1);
    dp_status status = DP_OK;
    for (int64_t done = 0; status == DP_OK && done < size;) {
        ssize_t got = pread(descriptor, piece, DP_MIB, done);
        if (got <= 0) {
            status = dp_fail(err, DP_FAULT, "cannot read it back: %s",
                             got ? strerror(errno) : "it ends too early");
            break;
        }
        EVP_DigestUpdate(digest, piece, (size_t)got);
        done += got;
        status = dp_tick(ticker, err);
    }
    free(piece);
    return status;
}

static dp_status compare(const EVP_MD *kind, const char *prefix, size_t prefix_length,
                         int descriptor, int64_t size, const char *etag, dp_ticker ticker,
                         bool *matches, dp_error *err) {
    EVP_MD_CTX *digest = EVP_MD_CTX_new();
    unsigned char sum[EVP_MAX_MD_SIZE];
    unsigned length = 0;
    dp_status status = digest && EVP_DigestInit_ex(digest, kind, NULL) &&
                               EVP_DigestUpdate(digest, prefix, prefix_length)
                           ? feed_file(digest, descriptor, size, ticker, err)
                           : dp_fail(err, DP_FAULT, "OpenSSL cannot compute its checksum");
    if (status == DP_OK)
        EVP_DigestFinal_ex(digest, sum, &length);
    EVP_MD_CTX_free(digest);
    char text[2 * EVP_MAX_MD_SIZE + 1] = "";
    for (size_t i = 0; i < length; i++)
        snprintf(text + 2 * i, 3, "%02x", sum[i]);
    *matches = strcmp(text, etag) == 0;
    return status;
}

dp_status dp_etag_matches(int descriptor, int64_t size, const char *etag, dp_ticker ticker,
                          bool *matches, dp_error *err) {
    size_t digits = strspn(etag, "0123456789abcdef");
    *matches = true;
    if (etag[digits] || (digits != 64 && digits != 40))
        return DP_OK;
    if (digits == 64)
        return compare(EVP_sha256(), "", 0, descriptor, size, etag, ticker, matches, err);
    char git_header[32];
    size_t length = (size_t)snprintf(git_header, sizeof git_header, "blob %" PRId64, size) + 1;
    DP_TRY(compare(EVP_sha1(), git_header, length, descriptor, size, etag, ticker, matches, err));
    /* Some mirrors give the SHA-1 of the contents alone. */
    return *matches ? DP_OK
                    : compare(EVP_sha1(), "", 0, descriptor, size, etag, ticker, matches, err);
}
