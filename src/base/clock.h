#ifndef FG_BASE_CLOCK_H
#define FG_BASE_CLOCK_H

#include <errno.h>
#include <time.h>

/* Seconds on the node's monotonic clock. */
static inline double fg_clock_seconds(void) {
    struct timespec now = {0, 0};
    clock_gettime(CLOCK_MONOTONIC, &now); /* cannot fail with this clock and a valid pointer */
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static inline void fg_clock_sleep_until(double seconds) {
    time_t whole = (time_t)seconds;
    struct timespec until = {whole, (long)((seconds - (double)whole) * 1e9)};
    while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL) == EINTR) {
    }
}

#endif
