/* The files that people end up with in place of a model's. */
#pragma once

#include "common/base.h"

/* What a file that starts with these bytes is, and what to do about it, to follow "FILE is ". NULL
 * if it is none of them. */
const char *dp_name_impostor(const char *start, size_t length);
