#include "base/watchdog.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>

static atomic_bool enabled;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* its calls cannot fail */
static fg_watch *watches;

void fg_watchdog_enable(void) {
    enabled = true;
}

void fg_watch_begin(fg_watch *watch, const char *activity, fg_watch_kind kind) {
    fg_watch_begin_counted(watch, activity, kind, NULL, NULL);
}

void fg_watch_begin_counted(fg_watch *watch, const char *activity, fg_watch_kind kind,
                            fg_watch_counter *counter, const void *context) {
    *watch = (fg_watch){.activity = activity, .kind = kind, .counter = counter, .context = context};
    if (!enabled || pthread_getcpuclockid(pthread_self(), &watch->clock) != 0)
        return;
    watch->listed = true;
    pthread_mutex_lock(&lock);
    watch->next = watches;
    watches = watch;
    pthread_mutex_unlock(&lock);
}

void fg_watch_end(fg_watch *watch) {
    if (!watch->listed)
        return;
    pthread_mutex_lock(&lock);
    fg_watch **link = &watches;
    while (*link != watch)
        link = &(*link)->next;
    *link = watch->next;
    pthread_mutex_unlock(&lock);
}

static bool has_counted(fg_watch *watch) {
    uint64_t before = watch->count;
    watch->count = watch->counter ? watch->counter(watch->context) : 0;
    return watch->count != before;
}

static bool has_computed(fg_watch *watch) {
    struct timespec before = watch->used;
    return watch->kind == FG_WATCH_BLOCKING && clock_gettime(watch->clock, &watch->used) == 0 &&
           (watch->used.tv_sec != before.tv_sec || watch->used.tv_nsec != before.tv_nsec);
}

fg_stall fg_watchdog_check(double seconds) {
    fg_stall longest = {.seconds = 0};
    pthread_mutex_lock(&lock);
    for (fg_watch *watch = watches; watch; watch = watch->next) {
        watch->stuck_seconds = has_counted(watch) || has_computed(watch) ? 0 : watch->stuck_seconds + seconds;
        if (watch->stuck_seconds > longest.seconds) {
            longest = (fg_stall){.kind = watch->kind, .seconds = watch->stuck_seconds};
            snprintf(longest.activity, sizeof longest.activity, "%s", watch->activity);
        }
    }
    pthread_mutex_unlock(&lock);
    return longest;
}
