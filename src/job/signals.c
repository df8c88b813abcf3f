/* Notes the signals that stop a job, and sees to it that the job does stop. */
#include "job/signals.h"
#include "cluster/cluster.h"

#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

/* A launcher also sends SIGTERM when a rank has died, and the others would wait for that rank for ever. */
enum {
    GRACE_SECONDS = 5,
};

static atomic_bool deferred, signalled, counting_down;

static void exit_now(int number) {
    (void)number;
    static const char text[] = "facegen: stopped by a signal\n";
    if (fg_cluster_speaks()) // NOLINT(bugprone-signal-handler): it only reads two variables
        (void)!write(STDERR_FILENO, text, sizeof text - 1);
    _exit(FG_STOPPED);
}

static void note_signal(int number) {
    if (!deferred)
        exit_now(number);
    signalled = true;
    if (number != SIGUSR1 && !atomic_exchange(&counting_down, true))
        alarm(GRACE_SECONDS);
}

static void handle(int number, void (*handler)(int)) {
    struct sigaction action = {.sa_handler = handler, .sa_flags = SA_RESTART};
    sigaction(number, &action, NULL); /* cannot fail for these signals */
}

void fg_signals_catch(void) {
    deferred = fg_cluster_was_launched();
    handle(SIGXFSZ, SIG_IGN); /* the write then fails, and says which file grew too large */
    handle(SIGALRM, exit_now);
    handle(SIGINT, note_signal);
    handle(SIGTERM, note_signal);
    handle(SIGUSR1, note_signal);
}

void fg_signals_defer(void) {
    deferred = true;
}

fg_status fg_signals_check(fg_error *error) {
    return signalled ? FG_FAIL(error, FG_STOPPED, "stopped by a signal") : FG_OK;
}
