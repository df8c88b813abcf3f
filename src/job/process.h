/* Makes the process safe to run in, whatever started it. */
#ifndef FG_JOB_PROCESS_H
#define FG_JOB_PROCESS_H

#include "base/error.h"

/* Comes before any file is opened. No file can then become standard input, output or error, and a library
 * that exits with status 1, as OpenMP does when it cannot start a thread, gives FG_FAILURE instead. */
fg_status fg_process_begin(fg_error *error);

/* The program is about to exit with a status of its own. */
void fg_process_end(void);

#endif
