/* libdptrain, which plugins link. It passes each call on to the program that loaded them. */
#include <stdarg.h>
#include <stdio.h>

#include "trainer/api/table.h"

static const dp_api_table *table_of(const dp_graph *graph) {
    return *(const dp_api_table *const *)(const void *)graph;
}

#define PASS_ON(type, name, parameters, arguments)                                                 \
    type name parameters {                                                                         \
        return table_of(g)->name arguments;                                                        \
    }
#define PASS_ON_VOID(name, parameters, arguments)                                                  \
    void name parameters {                                                                         \
        table_of(g)->name arguments;                                                               \
    }

DP_API_FUNCTIONS(PASS_ON, PASS_ON_VOID)

void dp_refuse(dp_graph *graph, const char *format, ...) {
    char message[1024];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    table_of(graph)->dp_refuse(graph, "%s", message);
}
