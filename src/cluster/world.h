/* What the files of this folder share: MPI itself, and waiting on it. Each of ranks.c, calls.c, stalls.c,
 * messages.c and world.c calls only those before it. */
#ifndef FG_CLUSTER_WORLD_H
#define FG_CLUSTER_WORLD_H

#include "base/watchdog.h"
#include "cluster/cluster.h"
#include "cluster/launcher.h"

#include <mpi.h>

/* Only world.c sets it. */
typedef struct {
    fg_launcher launcher;
    int rank;
    _Atomic int size; /* the watchdog's thread reads it */
} fg_rank_identity;

extern fg_rank_identity fg_self;

/* Once this is not FG_OK, the process must end with it. */
extern _Atomic fg_status fg_mpi_exit_status;

/* Makes an MPI call under the watchdog, and ends the job if it fails. Only a nonblocking call can name the
 * rank that it waits for, so blocking ones are for what has no other form. */
#define FG_MPI(call)                                                                                         \
    do {                                                                                                     \
        fg_watch mpi_watch;                                                                                  \
        fg_watch_begin(&mpi_watch, #call, FG_WATCH_MPI);                                                     \
        fg_mpi_check((call), #call);                                                                         \
        fg_watch_end(&mpi_watch);                                                                            \
    } while (0)
void fg_mpi_check(int code, const char *call);

/* Ends every rank, and gives the launcher this status. */
_Noreturn void fg_mpi_abort(fg_status status);

/* calloc, for the small tables without which a rank could not even tell the others that it failed. */
void *fg_mpi_allocate(size_t count, size_t size) __attribute__((returns_nonnull));

enum {
    FG_TAG_HEARTBEAT,
    FG_TAG_CHUNK,
    FG_TAG_LATENTS,
    FG_TAG_LABELS,
    FG_TAG_INDICES,
    FG_TAG_REPORT,
    FG_TAG_REQUEST,
    FG_TAG_RANGES,
    FG_TAG_REPLY,
    FG_TAG_TRACE,
    FG_TAG_IMAGES, /* plus the device's number within its rank */
};

/* Receives a short message with this tag from any rank, if one is there. */
bool fg_mpi_take(int tag, void *message, int bytes, int *sender);

bool fg_mpi_is_done(MPI_Request *request);

/* Passes the time between two polls, given when the last one found work. MPI has no wait that leaves the
 * core free, so this yields at first, and sleeps once the wait has proved long. */
void fg_mpi_pause(double busy_at);

/* The next four functions keep the heartbeats going while they wait. */
void fg_mpi_idle(double busy_at);
void fg_mpi_wait(MPI_Request *request);
void fg_mpi_send(const void *data, size_t bytes, int rank, int tag);
void fg_mpi_receive(void *data, size_t bytes, int rank, int tag);

/* From rank 0 of `ranks`; any size. Does nothing on MPI_COMM_NULL. */
void fg_mpi_broadcast(void *data, size_t bytes, MPI_Comm ranks);

/* Whether the condition holds on all of the ranks. */
bool fg_mpi_all(bool condition, MPI_Comm ranks);

/* The ranks of this node, and the first rank of every node (MPI_COMM_NULL on other ranks). */
MPI_Comm fg_node_ranks(void);
MPI_Comm fg_node_leaders(void);

/* This process's rank, also before MPI has started. */
int fg_mpi_launch_rank(void);

/* In stalls.c. In a job of several ranks, every rank calls both. */
void fg_heartbeats_start(void);
void fg_heartbeats_stop(void);

#endif
