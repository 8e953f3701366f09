#include "trainer/data/source.h"

#include <stdlib.h>

#include "common/alloc.h"

dp_data_source *dp_data_source_new(const dp_data_source_kind *kind, void *contents, char *name) {
    dp_data_source *source = DP_NEW(dp_data_source);
    source->kind = kind;
    source->contents = contents;
    source->name = name;
    return dp_data_source_hold(source);
}

void dp_data_source_add_file(dp_data_source *source, const char *path, int64_t bytes) {
    DP_APPEND(source->files, source->file_count, (dp_data_source_file){path, bytes});
}

void dp_data_source_add_original(dp_data_source *source, const dp_data_file *file) {
    dp_file_list *originals = &source->originals;
    dp_file_list_add(originals, dp_copy(file->name), dp_copy(file->path));
    originals->files[originals->count - 1].stamp = file->stamp;
}

dp_data_source *dp_data_source_hold(dp_data_source *source) {
    source->holders++;
    return source;
}

void dp_data_source_release(dp_data_source *source) {
    if (!source || --source->holders > 0)
        return;
    source->kind->close(source->contents);
    dp_file_list_free(&source->originals);
    free(source->files);
    free(source->name);
    free(source);
}

void dp_reader_close(dp_reader *reader) {
    if (reader->state)
        reader->source->kind->close_reader(reader->state);
    reader->state = NULL;
}
