/* How a job reports to the `dptrain launch` that started it. Reports are lines on stdout, which
 * mpirun carries home from any node: the value of DP_LINK_VARIABLE, a word and a number.
 *
 *   ready 0      every rank handles signals now
 *   alive 0      rank 0 has not frozen; it comes each second, or never
 *   progress N   step N's checkpoint has been committed
 *   outcome N    the job's exit status; the ranks themselves then exit with 0, unless they abort
 */
#pragma once

#include "common/base.h"

#define DP_LINK_VARIABLE "DPTRAIN_SUPERVISOR"

bool dp_link_exists(void);
/* Does nothing without a supervisor. Any thread may call it. */
void dp_link_report(const char *word, int64_t number);
/* Starts a thread that reports `alive`, if there is a supervisor. */
void dp_link_keep_alive(void);
