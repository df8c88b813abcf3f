/* Joining and leaving the job, and agreeing on how it went. */
#include "cluster/world.h"
#include "base/clock.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#ifdef OPEN_MPI
#include <mpi-ext.h>
#endif

static struct {
    bool started;
    int rank, size;
    bool silent; /* a copy that a broken launch left alone, but not the first */
    MPI_Comm node, leaders;
} world = {.size = 1};

void fg_mpi_check(int code, const char *call) {
    if (code == MPI_SUCCESS)
        return;
    char text[MPI_MAX_ERROR_STRING] = "unknown error";
    int length = 0;
    MPI_Error_string(code, text, &length);
    fprintf(stderr, "facegen: rank %d: %.*s: %s\n", world.rank, (int)strcspn(call, "("), call, text);
    MPI_Abort(MPI_COMM_WORLD, FG_FAILURE);
    _Exit(FG_FAILURE);
}

void *fg_mpi_allocate(size_t count, size_t size) {
    void *memory = calloc(count + 1, size);
    fg_mpi_check(memory ? MPI_SUCCESS : MPI_ERR_NO_MEM, "calloc");
    return memory;
}

bool fg_mpi_is_done(MPI_Request *request) {
    int done = 0;
    FG_MPI(MPI_Test(request, &done, MPI_STATUS_IGNORE));
    return done;
}

bool fg_mpi_take(int tag, void *message, int bytes, int *sender) {
    int found = 0;
    MPI_Status status;
    FG_MPI(MPI_Iprobe(MPI_ANY_SOURCE, tag, MPI_COMM_WORLD, &found, &status));
    if (!found)
        return false;
    *sender = status.MPI_SOURCE;
    FG_MPI(MPI_Recv(message, bytes, MPI_BYTE, *sender, tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE));
    return true;
}

void fg_mpi_idle(double busy_at) {
    const double patience_seconds = 0.005;
    const struct timespec nap = {0, 50000};
    if (fg_clock_seconds() - busy_at < patience_seconds)
        sched_yield();
    else
        nanosleep(&nap, NULL);
}

void fg_mpi_wait(MPI_Request *request) {
    double begin = fg_clock_seconds();
    while (!fg_mpi_is_done(request))
        fg_mpi_idle(begin);
}

static int number_in(const char *variable) {
    const char *text = getenv(variable);
    return text ? (int)strtol(text, NULL, 10) : 0;
}

/* What the launcher says, which MPI may not have heard. Under mpirun, Slurm's variables describe mpirun's
 * daemons; in a batch script without srun, SLURM_NTASKS counts tasks that were never started. */
typedef struct {
    const char *name, *remedy;
    int rank, size;
    bool speaks_to_mpi;
} launcher;

static launcher find_launcher(void) {
    bool has_pmix = getenv("PMIX_RANK") != NULL;
    if (getenv("OMPI_COMM_WORLD_SIZE"))
        return (launcher){"mpirun", "use the mpirun of the MPI that built facegen (see facegen --version)",
                          number_in("OMPI_COMM_WORLD_RANK"), number_in("OMPI_COMM_WORLD_SIZE"), true};
    if (getenv("SLURM_STEP_NUM_TASKS"))
        return (launcher){"srun", "use srun --mpi=pmix, or mpirun", number_in("SLURM_PROCID"),
                          number_in("SLURM_STEP_NUM_TASKS"), has_pmix};
    if (getenv("PMI_SIZE"))
        return (launcher){"mpiexec", "use the mpirun of the MPI that built facegen (see facegen --version)",
                          number_in("PMI_RANK"), number_in("PMI_SIZE"), true};
    return (launcher){NULL, NULL, 0, has_pmix ? 0 : 1, has_pmix};
}

static void start_mpi(void) {
    int provided = 0;
    FG_MPI(MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &provided));
    FG_MPI(provided >= MPI_THREAD_FUNNELED ? MPI_SUCCESS : MPI_ERR_UNSUPPORTED_OPERATION);
    FG_MPI(MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN));
    FG_MPI(MPI_Comm_rank(MPI_COMM_WORLD, &world.rank));
    FG_MPI(MPI_Comm_size(MPI_COMM_WORLD, &world.size));
    int node_rank = 0;
    /* Open MPI 5 under srun can take every rank for the only one on its node, and all would use GPU 0. */
    if (getenv("SLURM_NODEID") && getenv("SLURM_STEP_NUM_TASKS") && !getenv("OMPI_COMM_WORLD_SIZE"))
        FG_MPI(MPI_Comm_split(MPI_COMM_WORLD, number_in("SLURM_NODEID"), 0, &world.node));
    else
        FG_MPI(MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &world.node));
    FG_MPI(MPI_Comm_rank(world.node, &node_rank));
    FG_MPI(MPI_Comm_split(MPI_COMM_WORLD, node_rank == 0 ? 0 : MPI_UNDEFINED, 0, &world.leaders));
    world.started = true;
}

fg_status fg_cluster_join(fg_status status, fg_error *error) {
    launcher launch = find_launcher();
    if (launch.size != 1 && launch.speaks_to_mpi)
        start_mpi();
    if (launch.name && launch.size > 1 && world.size == 1) {
        world.silent = launch.rank != 0;
        return FG_FAIL(error, FG_BAD_INPUT, "%s started %d copies that each think they are rank 0 of 1: %s",
                       launch.name, launch.size, launch.remedy);
    }
    return fg_cluster_agree(status, error);
}

void fg_cluster_leave(void) {
    if (world.silent)
        sleep(1); /* or the launcher may kill the first copy before it has said what is wrong */
    if (!world.started)
        return;
    if (world.leaders != MPI_COMM_NULL)
        FG_MPI(MPI_Comm_free(&world.leaders));
    FG_MPI(MPI_Comm_free(&world.node));
    FG_MPI(MPI_Finalize());
}

int fg_cluster_rank(void) {
    return world.rank;
}

int fg_cluster_size(void) {
    return world.size;
}

bool fg_cluster_was_launched(void) {
    return find_launcher().remedy != NULL;
}

bool fg_cluster_speaks(void) {
    return world.rank == 0 && !world.silent;
}

MPI_Comm fg_node_ranks(void) {
    return world.node;
}

MPI_Comm fg_node_leaders(void) {
    return world.leaders;
}

fg_status fg_cluster_agree(fg_status status, fg_error *error) {
    if (world.size == 1)
        return status;
    enum {
        FAILED,
        STOPPED,
        DONE
    }; /* a rank also stops because another failed, whose message matters more */
    struct {
        int outcome, rank;
    } worst = {status == FG_OK ? DONE : status == FG_STOPPED ? STOPPED : FAILED, world.rank};
    MPI_Request request;
    FG_MPI(MPI_Iallreduce(MPI_IN_PLACE, &worst, 1, MPI_2INT, MPI_MINLOC, MPI_COMM_WORLD, &request));
    fg_mpi_wait(&request);
    if (worst.outcome == DONE)
        return FG_OK;
    int agreed = (int)status;
    int failed = worst.rank;
    if (failed == world.rank && failed != 0)
        fg_error_prefix(error, "rank %d", failed);
    FG_MPI(MPI_Bcast(&agreed, 1, MPI_INT, failed, MPI_COMM_WORLD));
    FG_MPI(MPI_Bcast(error->message, sizeof error->message, MPI_CHAR, failed, MPI_COMM_WORLD));
    return (fg_status)agreed;
}

const char *fg_cluster_library(void) {
    static char text[MPI_MAX_LIBRARY_VERSION_STRING];
    int length = 0;
    FG_MPI(MPI_Get_library_version(text, &length));
    text[strcspn(text, ",\n")] = '\0';
    return text;
}

bool fg_cluster_is_cuda_aware(void) {
#if defined(MPIX_CUDA_AWARE_SUPPORT) && MPIX_CUDA_AWARE_SUPPORT
    if (!world.started) {
        /* A lone process needs no daemon and no network, whose start would take up to a second. */
        (void)setenv("OMPI_MCA_ess_singleton_isolated", "1", 0);
        (void)setenv("OMPI_MCA_pml", "ob1", 0);
        (void)setenv("OMPI_MCA_btl", "self", 0);
        start_mpi();
    }
    return MPIX_Query_cuda_support() == 1;
#else
    return false;
#endif
}
