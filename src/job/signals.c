#include "job/signals.h"
#include "cluster/cluster.h"
#include "cluster/stalls.h"

#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

enum {
    URGENT_GRACE_SECONDS = 5,
    WARNING_GRACE_SECONDS = 30,
};

static const struct {
    int number;
    unsigned grace_seconds;
} stopping_signals[] = {
    /* SIGKILL may follow these soon. A launcher also sends SIGTERM when a rank has died. */
    {SIGINT, URGENT_GRACE_SECONDS},
    {SIGTERM, URGENT_GRACE_SECONDS},
    {SIGHUP, URGENT_GRACE_SECONDS},
    /* Schedulers warn of a time limit with these, a minute or more ahead. */
    {SIGUSR1, WARNING_GRACE_SECONDS},
    {SIGUSR2, WARNING_GRACE_SECONDS},
    {SIGXCPU, WARNING_GRACE_SECONDS},
};

static atomic_bool deferred;
static atomic_uint grace_seconds; /* of the most urgent signal so far; 0: none has come */
static const char *_Atomic leftovers;

static void exit_now(int number) {
    (void)number;
    const char *more = leftovers;
    const char *texts[] = {"facegen: stopped by a signal", more ? "; " : "", more ? more : "", "\n"};
    struct iovec line[FG_LENGTH(texts)];
    for (size_t i = 0; i < FG_LENGTH(texts); i++)
        line[i] = (struct iovec){(void *)texts[i], strlen(texts[i])};
    if (fg_cluster_speaks())
        (void)!writev(STDERR_FILENO, line, FG_LENGTH(line));
    _exit(FG_STOPPED);
}

static void note_signal(int number) {
    if (!deferred)
        exit_now(number);
    size_t kind = 0;
    while (stopping_signals[kind].number != number)
        kind++;
    unsigned seconds = stopping_signals[kind].grace_seconds;
    if (grace_seconds > 0 && grace_seconds <= seconds)
        return;
    grace_seconds = seconds;
    alarm(seconds);
    /* After an urgent signal the launcher ends a silent rank, and its status must tell if that rank has died.
     */
    fg_stalls_stop_within(seconds - 1, seconds == WARNING_GRACE_SECONDS);
}

static void handle(int number, void (*handler)(int)) {
    struct sigaction action = {.sa_handler = handler, .sa_flags = SA_RESTART};
    sigaction(number, &action, NULL); /* cannot fail for these signals */
}

static bool is_under_nohup(void) {
    struct sigaction action;
    return sigaction(SIGHUP, NULL, &action) == 0 && action.sa_handler == SIG_IGN;
}

void fg_signals_catch(void) {
    deferred = fg_cluster_was_launched();
    /* Without these two the write fails, and its message names the file. */
    handle(SIGXFSZ, SIG_IGN);
    handle(SIGPIPE, SIG_IGN);
    handle(SIGALRM, exit_now);
    for (size_t i = 0; i < FG_LENGTH(stopping_signals); i++)
        if (stopping_signals[i].number != SIGHUP || !is_under_nohup())
            handle(stopping_signals[i].number, note_signal);
}

void fg_signals_defer(void) {
    deferred = true;
}

void fg_signals_set_leftovers(const char *text) {
    leftovers = text;
}

fg_status fg_signals_check(fg_error *error) {
    return grace_seconds > 0 ? FG_FAIL(error, FG_STOPPED, "stopped by a signal") : FG_OK;
}
