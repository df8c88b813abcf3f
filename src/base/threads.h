/* Starting threads, so that a failure is a status. */
#ifndef FG_BASE_THREADS_H
#define FG_BASE_THREADS_H

#include "base/error.h"

#include <pthread.h>

/* Lets the calling thread run on all of OpenMP's places. Under OMP_PROC_BIND, OpenMP pins every thread that
 * it did not start to the first place, and gives all teams of all ranks the same places. Threads that the two
 * functions below start have called it. */
void fg_thread_unpin(void);

fg_status fg_thread_start(pthread_t *thread, void *(*run)(void *), void *argument, fg_error *error);

/* Starts the calling thread's OpenMP team, which then serves its parallel regions of that size. OpenMP itself
 * ends the process if it cannot start a thread. No other thread should take much memory meanwhile. */
fg_status fg_thread_start_team(int size, fg_error *error);

#endif
