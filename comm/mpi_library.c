#include "comm/mpi_library.h"

#include <dlfcn.h>
#include <mpi.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/files.h"
#include "common/host.h"

/* It frees `path`. */
static bool file_sets(char *path, const char *prefix) {
    dp_text text = {0};
    dp_error ignored;
    bool found = false;
    dp_file_read(path, DP_MIB, &text, &ignored);
    for (char *cursor = text.data, *line; !found && cursor && (line = dp_next_line(&cursor));)
        found = dp_starts_with(dp_trim(line), prefix);
    free(text.data);
    free(path);
    return found;
}

static bool parameter_files_set(const char *prefix) {
    Dl_info library = {.dli_fname = ""};
    dladdr(dlsym(RTLD_DEFAULT, "MPI_Init_thread"), &library);
    const char *home = dp_variable("HOME") ? dp_variable("HOME") : "";
    return file_sets(dp_format("%s/.openmpi/mca-params.conf", home), prefix) ||
           file_sets(dp_format("%s/.prte/mca-params.conf", home), prefix) ||
           file_sets(dp_copy("/etc/openmpi/openmpi-mca-params.conf"), prefix) ||
           file_sets(dp_path_beside(library.dli_fname, "../etc/openmpi-mca-params.conf"), prefix) ||
           file_sets(dp_path_beside(library.dli_fname, "../etc/prte-mca-params.conf"), prefix);
}

bool dp_mpi_parameter_is_set(const char *prefix) {
    size_t lead = strlen("OMPI_MCA_");
    for (char **variable = environ; *variable; variable++) {
        if ((dp_starts_with(*variable, "OMPI_MCA_") || dp_starts_with(*variable, "PRTE_MCA_")) &&
            dp_starts_with(*variable + lead, prefix))
            return true;
    }
    return parameter_files_set(prefix);
}

char *dp_mpi_version(void) {
    char text[MPI_MAX_LIBRARY_VERSION_STRING] = "";
    int length = 0;
    MPI_Get_library_version(text, &length);
    return dp_copy_n(text, strcspn(text, ",\n"));
}

bool dp_mpi_uses_prrte(void) {
    return OMPI_MAJOR_VERSION >= 5;
}
