/* SIGINT, SIGTERM and SIGUSR1 ask a job to stop. Launchers repeat them, so a second one means no more than
 * the first. Outputs survive even SIGKILL, so stopping cleanly only saves work and tidies up. */
#ifndef FG_JOB_SIGNALS_H
#define FG_JOB_SIGNALS_H

#include "base/error.h"

/* Comes first of all. A lone process that has no output open yet just exits: it may be reading a terminal. */
void fg_signals_catch(void);

/* From here on a signal is only noted. */
void fg_signals_defer(void);

/* FG_STOPPED once one has come. */
fg_status fg_signals_check(fg_error *error);

#endif
