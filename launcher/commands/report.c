#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "common/files.h"
#include "launcher/cli/command.h"
#include "launcher/cli/flags.h"
#include "trainer/report/html/page.h"

static const char usage[] =
    "Usage: dptrain report RUN... [--out FILE]\n"
    "\n"
    "Writes one HTML file that needs no network: the loss, learning rate, gradient norm and "
    "speed,\n"
    "where the time went, the diagnosis and the config. Several runs are drawn over each other. A\n"
    "RUN is a run folder, which may still be training. It prints the file's path.\n"
    "\n"
    "  --out FILE  where to write it (RUN/report.html; for several runs, report.html)\n";

static bool is_named_as_page(const char *path) {
    const char *extension = strrchr(path, '.');
    return extension && (strcasecmp(extension, ".html") == 0 || strcasecmp(extension, ".htm") == 0);
}

static dp_status write_report(const dp_strings *runs, const char *out, dp_error *err) {
    DP_TRY(dp_flags_refuse_rest(runs, "report", err));
    if (runs->count == 0)
        return dp_fail(err, DP_BAD_INPUT, "usage: dptrain report RUN... [--out FILE]");
    if (out && dp_path_exists(out) && !(dp_is_regular_file(out) && is_named_as_page(out)))
        return dp_fail(err, DP_BAD_INPUT, "--out: %s exists, and is not an .html file", out);
    char *path = out               ? dp_copy(out)
                 : runs->count > 1 ? dp_copy("report.html")
                                   : dp_format("%s/report.html", runs->items[0]);
    dp_status status = dp_page_write(runs, path, DP_NO_TICKER, err);
    if (status == DP_OK)
        puts(path);
    free(path);
    return status;
}

static dp_status run(int count, char *const *arguments, dp_error *err) {
    const char *out = NULL;
    const dp_flag flags[] = {{"--out", .text = &out}, {0}};
    dp_strings runs = {0};
    dp_status status = dp_flags_parse(flags, count, arguments, &runs, err);
    if (status == DP_OK)
        status = write_report(&runs, out, err);
    dp_strings_free(&runs);
    return status;
}

const dp_command dp_report_command = {"report", usage, .alone = run};
