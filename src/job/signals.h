/* Signals that ask a job to stop. Launchers repeat them, so a second one means no more than the first.
 * Outputs survive even SIGKILL, so stopping cleanly only saves work and tidies up, and it has a time limit.
 */
#ifndef FG_JOB_SIGNALS_H
#define FG_JOB_SIGNALS_H

#include "base/error.h"

/* Comes before MPI starts. A lone process that has no output open yet just exits: it may be reading a
 * terminal. */
void fg_signals_catch(void);

/* From here on a signal is only noted. */
void fg_signals_defer(void);

/* Text that is added to the message if the time runs out, to say what was left behind. It must stay valid. */
void fg_signals_set_leftovers(const char *text);

/* FG_STOPPED once a signal has come. */
fg_status fg_signals_check(fg_error *error);

#endif
