#include "launcher/config/yaml_tree.h"

#include <stdlib.h>
#include <string.h>
#include <yaml.h>

#include "common/alloc.h"
#include "common/text.h"

typedef struct {
    dp_yaml_pool *pool;
    const char *text;
    size_t length;
    dp_yaml **anchored; /* In the order of definition. */
    int anchor_count;
    dp_yaml *open[DP_YAML_MOST_DEPTH]; /* The lists and maps being filled. */
    int depth;
    int nodes; /* Each use of an alias counts in full. */
    dp_yaml *root;
    int line; /* Of the event, or the error, at hand. */
} builder;

static dp_yaml *new_node(dp_yaml_pool *pool, dp_yaml_kind kind, int line) {
    dp_yaml *node = DP_NEW(dp_yaml);
    *node = (dp_yaml){.kind = kind, .line = line, .expanded_nodes = 1};
    DP_APPEND(pool->nodes, pool->count, node);
    return node;
}

const dp_yaml *dp_yaml_scalar(dp_yaml_pool *pool, const char *text) {
    dp_yaml *node = new_node(pool, DP_YAML_SCALAR, 0);
    node->text = dp_copy(text);
    return node;
}

void dp_yaml_pool_free(dp_yaml_pool *pool) {
    for (int i = 0; i < pool->count; i++) {
        free(pool->nodes[i]->text);
        free(pool->nodes[i]->children);
        free(pool->nodes[i]->anchor);
        free(pool->nodes[i]);
    }
    free(pool->nodes);
    *pool = (dp_yaml_pool){0};
}

char *dp_yaml_describe(const dp_yaml *node) {
    if (node->kind == DP_YAML_SCALAR)
        return dp_format("'%.80s'", node->text);
    return dp_copy(node->kind == DP_YAML_NULL   ? "nothing"
                   : node->kind == DP_YAML_LIST ? "a list"
                                                : "a mapping");
}

/* Bounds the searches for a duplicate key and for an anchor, which are linear. */
enum { MOST_NAMES = 1000 };

static dp_status check_key(const dp_yaml *map, const dp_yaml *key, dp_error *err) {
    if (!key->text)
        return dp_fail(err, DP_BAD_INPUT,
                       "a key must be a plain name; if this is a value that "
                       "starts with { or [, put it in quotes");
    if (map->child_count == 2 * MOST_NAMES)
        return dp_fail(err, DP_BAD_INPUT, "a mapping has more than %d keys", MOST_NAMES);
    for (int i = 0; i < map->child_count; i += 2) {
        if (strcmp(map->children[i]->text, key->text) == 0)
            return dp_fail(err, DP_BAD_INPUT, "duplicate key '%.80s'; it is also on line %d",
                           key->text, map->children[i]->line);
    }
    return DP_OK;
}

static dp_status check_limits(const builder *b, int extra_depth, dp_error *err) {
    if (b->depth + extra_depth > DP_YAML_MOST_DEPTH)
        return dp_fail(err, DP_BAD_INPUT, "the nesting is deeper than the limit of %d levels",
                       DP_YAML_MOST_DEPTH);
    if (b->nodes > DP_YAML_MOST_NODES)
        return dp_fail(err, DP_BAD_INPUT,
                       "with aliases expanded there are more values than the limit of %d",
                       DP_YAML_MOST_NODES);
    return DP_OK;
}

/* Puts a finished node in its place. */
static dp_status attach(builder *b, dp_yaml *node, dp_error *err) {
    node->complete = true;
    DP_TRY(check_limits(b, node->expanded_depth, err));
    if (b->depth == 0) {
        /* A trailing "---" starts an empty document, which loses nothing. */
        if (b->root && b->root->kind != DP_YAML_NULL && node->kind != DP_YAML_NULL) {
            b->line = node->line;
            return dp_fail(err, DP_BAD_INPUT, "a second document starts here; remove the '---'");
        }
        b->root = b->root && node->kind == DP_YAML_NULL ? b->root : node;
        return DP_OK;
    }
    dp_yaml *parent = b->open[b->depth - 1];
    if (parent->kind == DP_YAML_MAP && parent->child_count % 2 == 0)
        DP_TRY(check_key(parent, node, err));
    DP_APPEND(parent->children, parent->child_count, node);
    parent->expanded_nodes += node->expanded_nodes;
    parent->expanded_depth = (int)dp_max(parent->expanded_depth, node->expanded_depth + 1);
    return DP_OK;
}

static dp_status start_node(builder *b, dp_yaml_kind kind, const yaml_char_t *anchor, dp_yaml **out,
                            dp_error *err) {
    dp_yaml *node = *out = new_node(b->pool, kind, b->line);
    b->nodes++;
    if (!anchor)
        return DP_OK;
    if (b->anchor_count == MOST_NAMES)
        return dp_fail(err, DP_BAD_INPUT, "there are more than %d anchors", MOST_NAMES);
    node->anchor = dp_copy((const char *)anchor);
    DP_APPEND(b->anchored, b->anchor_count, node);
    return DP_OK;
}

static bool spells_null(const char *text) {
    return !text[0] || !strcmp(text, "~") || !strcmp(text, "null") || !strcmp(text, "Null") ||
           !strcmp(text, "NULL");
}

static dp_status add_scalar(builder *b, const yaml_event_t *event, dp_error *err) {
    const char *text = (const char *)event->data.scalar.value;
    if (strlen(text) != event->data.scalar.length)
        return dp_fail(err, DP_BAD_INPUT, "a value contains a NUL character");
    bool is_null = event->data.scalar.plain_implicit && spells_null(text);
    dp_yaml *node = NULL;
    DP_TRY(start_node(b, is_null ? DP_YAML_NULL : DP_YAML_SCALAR, event->data.scalar.anchor, &node,
                      err));
    node->text = dp_copy(text);
    return attach(b, node, err);
}

static dp_status add_alias(builder *b, const char *anchor, dp_error *err) {
    for (int i = b->anchor_count - 1; i >= 0; i--) {
        dp_yaml *node = b->anchored[i];
        if (strcmp(node->anchor, anchor) != 0)
            continue;
        if (!node->complete)
            return dp_fail(err, DP_BAD_INPUT, "the alias *%.80s is inside its own anchor", anchor);
        b->nodes += node->expanded_nodes;
        return attach(b, node, err);
    }
    /* It is not named, because it may be a password that starts with a star. */
    return dp_fail(err, DP_BAD_INPUT,
                   "this alias has no anchor before it; quote a value that starts with *");
}

static dp_status open_collection(builder *b, dp_yaml_kind kind, const yaml_char_t *anchor,
                                 dp_error *err) {
    DP_TRY(check_limits(b, 1, err));
    return start_node(b, kind, anchor, &b->open[b->depth++], err);
}

static dp_status handle(builder *b, const yaml_event_t *event, dp_error *err) {
    b->line = (int)event->start_mark.line + 1;
    switch (event->type) {
    case YAML_SCALAR_EVENT: return add_scalar(b, event, err);
    case YAML_ALIAS_EVENT: return add_alias(b, (const char *)event->data.alias.anchor, err);
    case YAML_SEQUENCE_START_EVENT:
        return open_collection(b, DP_YAML_LIST, event->data.sequence_start.anchor, err);
    case YAML_MAPPING_START_EVENT:
        return open_collection(b, DP_YAML_MAP, event->data.mapping_start.anchor, err);
    case YAML_SEQUENCE_END_EVENT:
    case YAML_MAPPING_END_EVENT: return b->depth > 0 ? attach(b, b->open[--b->depth], err) : DP_OK;
    default: return DP_OK;
    }
}

static const char *line_start(const builder *b, int line) {
    const char *at = b->text, *end = b->text + b->length;
    while (--line > 0 && at < end) {
        const char *newline = memchr(at, '\n', (size_t)(end - at));
        at = newline ? newline + 1 : end;
    }
    return at;
}

static const char *hint_for(const builder *b, const yaml_parser_t *parser) {
    const char *line = line_start(b, b->line);
    size_t length = strcspn(line, "\n");
    if (parser->error == YAML_READER_ERROR)
        return "; save the file as UTF-8";
    if (memmem(b->text, (size_t)(line - b->text) + length, "\xc2\xa0", 2))
        return "; the file has no-break spaces, as pasted text often does";
    if (dp_starts_with(line, "```"))
        return "; remove the Markdown fence";
    if (line[strspn(line, " ")] == '\t')
        return "; indent with spaces, not tabs";
    if (memmem(line, length, ": *", 3) || memmem(line, length, "- *", 3) ||
        memmem(line, length, "${", 2))
        return "; put a path with * or ${ in quotes";
    return "";
}

static dp_status syntax_error(builder *b, const yaml_parser_t *parser, dp_error *err) {
    b->line = (int)parser->problem_mark.line + 1;
    if (parser->error == YAML_READER_ERROR) {
        for (size_t i = 0; i < parser->problem_offset && i < b->length; i++)
            b->line += b->text[i] == '\n';
    }
    dp_error_set(err, "not valid YAML: %s", parser->problem ? parser->problem : "out of memory");
    if (parser->context && parser->context_mark.line != parser->problem_mark.line)
        dp_error_set(err, "%s, %s that starts on line %d", err->message, parser->context,
                     (int)parser->context_mark.line + 1);
    return dp_fail(err, DP_BAD_INPUT, "%s%s", err->message, hint_for(b, parser));
}

static dp_status build(builder *b, yaml_parser_t *parser, dp_error *err) {
    for (bool ended = false; !ended;) {
        yaml_event_t event;
        if (!yaml_parser_parse(parser, &event))
            return syntax_error(b, parser, err);
        ended = event.type == YAML_STREAM_END_EVENT;
        dp_status status = handle(b, &event, err);
        yaml_event_delete(&event);
        DP_TRY(status);
    }
    return DP_OK;
}

dp_status dp_yaml_parse(dp_yaml_pool *pool, const char *name, bool with_lines, const char *text,
                        size_t length, const dp_yaml **root, dp_error *err) {
    builder b = {.pool = pool, .text = text, .length = length};
    yaml_parser_t parser;
    if (!yaml_parser_initialize(&parser))
        return dp_fail(err, DP_FAULT, "out of memory");
    yaml_parser_set_input_string(&parser, (const unsigned char *)text, length);
    dp_status status = build(&b, &parser, err);
    yaml_parser_delete(&parser);
    free(b.anchored);
    *root = b.root ? b.root : new_node(pool, DP_YAML_NULL, 1);
    if (status != DP_OK && with_lines)
        dp_error_prefix(err, "%s:%d", name, b.line);
    else if (status != DP_OK)
        dp_error_prefix(err, "%s", name);
    return status;
}
