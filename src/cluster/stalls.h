/* Ends a job that has stalled, and names the rank.
 *
 * Between ranks there are heartbeats: rank 0 listens for every other rank, and they for rank 0. They are sent
 * by the thread that joined, from inside every wait of this folder. Within a rank, a watchdog thread checks
 * the calls that base/watchdog.h watches. Both count only the time in which they themselves run, so a job
 * that was suspended as a whole goes on. */
#ifndef FG_CLUSTER_STALLS_H
#define FG_CLUSTER_STALLS_H

#include "base/error.h"

#include <stdbool.h>

/* Before joining. With a timeout of 0, nothing counts as a stall. */
fg_status fg_stalls_watch(double timeout_seconds, bool warns, fg_error *error);

/* Sends or checks the heartbeats. Call it at least once a second from a loop that does not wait on MPI. */
void fg_stalls_poll(void);

/* Runs a long task of one rank, which must not use MPI, while the heartbeats go on. `activity` names it if it
 * stalls. */
fg_status fg_stalls_run(const char *activity, fg_status (*task)(void *context, fg_error *error),
                        void *context, fg_error *error);

/* The job is stopping. After `seconds` a silent rank is named and, with `ends_it`, every rank is ended
 * with FG_STOPPED. Safe in a signal handler. */
void fg_stalls_stop_within(double seconds, bool ends_it);

#endif
