#include "cluster/stalls.h"
#include "base/clock.h"
#include "base/semaphore.h"
#include "base/threads.h"
#include "cluster/world.h"

#include <math.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const double beat_seconds = 0.25;
static const double max_warning_seconds = 20;
/* An observer that may know the cause less well waits this much longer, so that the best message comes first.
 */
static const double head_start_seconds = 3;

typedef struct {
    char host[64];
    double silent_seconds;
    bool warned, given_up;
} peer;

static struct {
    double timeout_seconds;
    bool warns;
    peer *peers;      /* by rank; NULL unless heartbeats are going */
    MPI_Request beat; /* to rank 0; synchronous, so that its completion shows rank 0 to be alive too */
    double polled_at;
    _Atomic double stop_at; /* 0: no signal has come */
    atomic_bool stop_aborts;
} stalls;

static bool is_time_to_warn(double seconds) {
    return stalls.warns && stalls.timeout_seconds > 0 &&
           seconds >= fmin(max_warning_seconds, stalls.timeout_seconds / 2);
}

static void receive_beats(void) {
    int sender = 0;
    while (fg_mpi_take(FG_TAG_HEARTBEAT, NULL, 0, &sender))
        stalls.peers[sender].silent_seconds = 0;
}

static void send_beat(void) {
    if (!fg_mpi_is_done(&stalls.beat))
        return;
    stalls.peers[0].silent_seconds = 0;
    FG_MPI(MPI_Issend(NULL, 0, MPI_BYTE, 0, FG_TAG_HEARTBEAT, MPI_COMM_WORLD, &stalls.beat));
}

/* Returns the status with which the job must end, or FG_OK. */
static fg_status judge(int rank, double now) {
    peer *other = &stalls.peers[rank];
    double seconds = other->silent_seconds;
    bool speaks = fg_cluster_rank() <= 1; /* the others speak only if rank 1 is silent as well */
    bool stalled =
        stalls.timeout_seconds > 0 && seconds > stalls.timeout_seconds + (speaks ? 0 : head_start_seconds);
    bool stopped = stalls.stop_at > 0 && now > stalls.stop_at && seconds > 2;
    bool warns = speaks && is_time_to_warn(seconds);
    if (stalled || (stopped && speaks && !other->given_up))
        fprintf(stderr, "facegen: rank %d on %s has been silent for %.0f s; %s\n", rank, other->host, seconds,
                stalled ? "the job ends, as that is its stall timeout" : "stopped by a signal without it");
    else if (warns && !other->warned)
        fprintf(stderr,
                "facegen: warning: rank %d on %s has been silent for %.0f s; the job ends after %g s\n", rank,
                other->host, seconds, stalls.timeout_seconds);
    other->warned = warns;
    other->given_up = stopped;
    return stalled ? FG_FAILURE : stopped && speaks && stalls.stop_aborts ? FG_STOPPED : FG_OK;
}

static void judge_peers(double now) {
    bool is_root = fg_cluster_rank() == 0;
    fg_status status = FG_OK;
    for (int rank = is_root; rank < (is_root ? fg_cluster_size() : 1); rank++) {
        fg_status verdict = judge(rank, now);
        status = status == FG_OK ? verdict : status;
        stalls.peers[rank].silent_seconds += fmin(now - stalls.polled_at, 2 * beat_seconds);
    }
    stalls.polled_at = now;
    if (status != FG_OK)
        fg_mpi_abort(status);
}

void fg_stalls_poll(void) {
    double now = fg_clock_seconds();
    if (!stalls.peers || now - stalls.polled_at < beat_seconds)
        return;
    if (fg_mpi_exit_status != FG_OK)
        fg_mpi_abort(fg_mpi_exit_status);
    if (fg_cluster_rank() == 0)
        receive_beats();
    else
        send_beat();
    judge_peers(now);
}

void fg_heartbeats_start(void) {
    peer own = {.host = "an unknown host"};
    (void)gethostname(own.host, sizeof own.host - 1);
    stalls.beat = MPI_REQUEST_NULL;
    stalls.polled_at = fg_clock_seconds();
    stalls.peers = fg_mpi_allocate((size_t)fg_cluster_size(), sizeof own);
    FG_MPI(MPI_Allgather(&own, sizeof own, MPI_BYTE, stalls.peers, sizeof own, MPI_BYTE, MPI_COMM_WORLD));
}

/* MPI must not be finalised with a message on its way. A rank enters the barrier once its last beat has been
 * received, and rank 0 receives until all have entered. */
void fg_heartbeats_stop(void) {
    MPI_Request barrier = MPI_REQUEST_NULL;
    bool entered = false;
    double begin = fg_clock_seconds();
    fg_watch watch;
    fg_watch_begin(&watch, "MPI_Ibarrier", FG_WATCH_MPI);
    while (!entered || !fg_mpi_is_done(&barrier)) {
        receive_beats();
        if (!entered && fg_mpi_is_done(&stalls.beat)) {
            FG_MPI(MPI_Ibarrier(MPI_COMM_WORLD, &barrier));
            entered = true;
        }
        fg_mpi_pause(begin);
    }
    fg_watch_end(&watch);
    free(stalls.peers);
    stalls.peers = NULL;
}

void fg_stalls_stop_within(double seconds, bool ends_it) {
    stalls.stop_aborts = ends_it;
    stalls.stop_at = fg_clock_seconds() + seconds;
}

static void report_stall(const fg_stall *stall, bool ends) {
    char text[256];
    if (stall->kind == FG_WATCH_MPI)
        snprintf(text, sizeof text, "has waited for the other ranks in %.*s for %.0f s%s",
                 (int)strcspn(stall->activity, "("), stall->activity, stall->seconds,
                 fg_cluster_size() == 1 ? " (if no other task runs facegen, pass --no-mpi)" : "");
    else
        snprintf(text, sizeof text, "has made no progress for %.0f s while %s", stall->seconds,
                 stall->activity);
    /* Not through stderr, whose lock the stalled thread may hold. */
    if (ends)
        dprintf(STDERR_FILENO, "facegen: rank %d %s; the job ends, as that is its stall timeout\n",
                fg_mpi_launch_rank(), text);
    else
        dprintf(STDERR_FILENO, "facegen: warning: rank %d %s; the job ends after %g s\n",
                fg_mpi_launch_rank(), text, stalls.timeout_seconds);
}

static void *run_watchdog(void *unused) {
    (void)unused;
    for (bool warned = false; fg_mpi_exit_status == FG_OK;) {
        fg_clock_sleep_until(fg_clock_seconds() + beat_seconds);
        fg_stall stall = fg_watchdog_check(beat_seconds);
        bool in_mpi = stall.kind == FG_WATCH_MPI;
        bool ends = stall.seconds > stalls.timeout_seconds + (in_mpi ? head_start_seconds : 0);
        bool warns = is_time_to_warn(stall.seconds) && (!in_mpi || fg_mpi_launch_rank() <= 1);
        if (ends || (warns && !warned))
            report_stall(&stall, ends);
        warned = warns;
        if (ends)
            fg_mpi_exit_status = FG_FAILURE;
    }
    /* Only the joined thread may call MPI_Abort, which ends the other ranks too. It may be the stalled one.
     */
    if (fg_cluster_size() > 1)
        fg_clock_sleep_until(fg_clock_seconds() + head_start_seconds);
    _exit((int)fg_mpi_exit_status);
}

fg_status fg_stalls_watch(double timeout_seconds, bool warns, fg_error *error) {
    stalls.timeout_seconds = timeout_seconds;
    stalls.warns = warns;
    if (timeout_seconds == 0)
        return FG_OK;
    pthread_t thread;
    fg_watchdog_enable();
    FG_TRY(fg_thread_start(&thread, run_watchdog, NULL, error));
    pthread_detach(thread); /* cannot fail on a new thread */
    return FG_OK;
}

typedef struct {
    const char *activity;
    fg_status (*task)(void *context, fg_error *error);
    void *context;
    fg_error *error;
    fg_status status;
    fg_semaphore done;
} long_task;

static void *run_watched(void *argument) {
    long_task *call = argument;
    fg_watch watch;
    fg_watch_begin(&watch, call->activity, FG_WATCH_BLOCKING);
    call->status = call->task(call->context, call->error);
    fg_watch_end(&watch);
    fg_semaphore_post(&call->done);
    return NULL;
}

fg_status fg_stalls_run(const char *activity, fg_status (*task)(void *context, fg_error *error),
                        void *context, fg_error *error) {
    long_task call = {.activity = activity, .task = task, .context = context, .error = error};
    fg_semaphore_init(&call.done);
    if (fg_cluster_size() == 1) {
        run_watched(&call);
        return call.status;
    }
    pthread_t thread;
    FG_TRY(fg_thread_start(&thread, run_watched, &call, error));
    while (!fg_semaphore_wait_briefly(&call.done))
        fg_stalls_poll();
    pthread_join(thread, NULL); /* cannot fail on a thread that was started and not yet joined */
    return call.status;
}
