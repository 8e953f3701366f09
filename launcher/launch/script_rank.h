/* A rank that runs the user's own command. It is an MPI process like any of the trainer's, so the
 * config, requests to stop and the loss of a host reach every rank in the same ways. */
#pragma once

#include "common/text.h"

#define DP_RANK_OPTION "--as-rank"

/* Adds a word for dp_script_rank_main. mpirun would take a bare ":" or "--mca" for its own. */
void dp_script_add_word(dp_strings *words, const char *word);
/* It gets the words after DP_RANK_OPTION: the config and its overrides, "--" and the command. */
int dp_script_rank_main(int count, char *const *arguments);
