/* Finds threads that are stuck. A thread watches each call that could hang, such as a write or a wait for a
 * GPU, and one more thread checks on them. Until fg_watchdog_enable, watching does nothing. */
#ifndef FG_BASE_WATCHDOG_H
#define FG_BASE_WATCHDOG_H

#include <stdbool.h>
#include <stdint.h>
#include <time.h>

typedef enum {
    FG_WATCH_BLOCKING, /* stuck only while its thread uses no processor time */
    FG_WATCH_SPINNING, /* it polls while it waits, so only its counter shows progress */
    FG_WATCH_MPI,      /* the same, but the cause may be another process */
} fg_watch_kind;

/* A number that changes whenever a long call gets further. The checking thread reads it. */
typedef uint64_t fg_watch_counter(const void *context);

typedef struct fg_watch {
    const char *activity; /* "writing the images" */
    fg_watch_kind kind;
    fg_watch_counter *counter; /* may be NULL */
    const void *context;
    uint64_t count; /* at the last check */
    bool listed;
    clockid_t clock;
    struct timespec used; /* of the thread's processor time, at the last check */
    double stuck_seconds;
    struct fg_watch *next;
} fg_watch;

void fg_watch_begin(fg_watch *watch, const char *activity, fg_watch_kind kind);
void fg_watch_begin_counted(fg_watch *watch, const char *activity, fg_watch_kind kind,
                            fg_watch_counter *counter, const void *context);
void fg_watch_end(fg_watch *watch);

void fg_watchdog_enable(void);

typedef struct {
    char activity[96];
    fg_watch_kind kind;
    double seconds; /* 0: nothing is stuck */
} fg_stall;

/* Adds `seconds` to each call that made no progress since the last check, and returns the longest stall. */
fg_stall fg_watchdog_check(double seconds);

#endif
