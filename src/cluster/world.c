/* Joining and leaving the job, and agreeing on how it went. */
#include "cluster/world.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#ifdef OPEN_MPI
#include <mpi-ext.h>
static const bool takes_pmi = false; /* as it is usually built, it aborts under srun without PMIx */
#else
static const bool takes_pmi = true;
#endif

static struct {
    bool started;
    MPI_Comm node, leaders;
} world;

void fg_cluster_find_launcher(bool alone) {
    fg_self.launcher = alone ? fg_no_launcher : fg_launcher_find(takes_pmi);
}

static void start_mpi(void) {
    int provided = 0;
    int size = 0;
    /* Only shared windows are used. Open MPI would also try its networks for them, and print errors if it has
     * none. */
    (void)setenv("OMPI_MCA_osc", "sm", 0);
    FG_MPI(MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &provided));
    fg_mpi_check(provided >= MPI_THREAD_FUNNELED ? MPI_SUCCESS : MPI_ERR_UNSUPPORTED_OPERATION,
                 "MPI_Init_thread");
    FG_MPI(MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN));
    FG_MPI(MPI_Comm_rank(MPI_COMM_WORLD, &fg_self.rank));
    FG_MPI(MPI_Comm_size(MPI_COMM_WORLD, &size));
    fg_self.size = size;
    world.started = true;
}

static void find_nodes(void) {
    int node_rank = 0;
    /* Open MPI 5 under srun can take every rank for the only one on its node, and all would use GPU 0. */
    if (fg_self.launcher.node >= 0)
        FG_MPI(MPI_Comm_split(MPI_COMM_WORLD, fg_self.launcher.node, 0, &world.node));
    else
        FG_MPI(MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &world.node));
    FG_MPI(MPI_Comm_rank(world.node, &node_rank));
    FG_MPI(MPI_Comm_split(MPI_COMM_WORLD, node_rank == 0 ? 0 : MPI_UNDEFINED, 0, &world.leaders));
}

static bool launch_is_broken(void) {
    return fg_self.launcher.size > 1 && fg_self.size == 1;
}

fg_status fg_cluster_join(fg_status status, fg_error *error) {
    const fg_launcher *launcher = &fg_self.launcher;
    if (launcher->starts_mpi)
        start_mpi();
    if (launch_is_broken())
        return FG_FAIL(
            error, FG_BAD_INPUT,
            "%s started %d copies that each think they are rank 0 of 1: %s; --no-mpi runs each alone",
            launcher->name, launcher->size, launcher->remedy);
    if (fg_self.size > 1) {
        find_nodes();
        fg_heartbeats_start();
    }
    return fg_cluster_agree(status, error);
}

void fg_cluster_leave(void) {
    if (launch_is_broken() && !fg_cluster_speaks())
        sleep(1); /* or the launcher may kill the first copy before it has said what is wrong */
    if (fg_self.size > 1) {
        fg_heartbeats_stop();
        if (world.leaders != MPI_COMM_NULL)
            FG_MPI(MPI_Comm_free(&world.leaders));
        FG_MPI(MPI_Comm_free(&world.node));
    }
    if (world.started)
        FG_MPI(MPI_Finalize());
}

MPI_Comm fg_node_ranks(void) {
    return world.node;
}

MPI_Comm fg_node_leaders(void) {
    return world.leaders;
}

fg_status fg_cluster_agree(fg_status status, fg_error *error) {
    if (fg_self.size == 1)
        return status;
    enum {
        FAILED,
        STOPPED,
        DONE
    }; /* a rank also stops because another failed, whose message matters more */
    struct {
        int outcome, rank;
    } worst = {status == FG_OK ? DONE : status == FG_STOPPED ? STOPPED : FAILED, fg_self.rank};
    MPI_Request request;
    FG_MPI(MPI_Iallreduce(MPI_IN_PLACE, &worst, 1, MPI_2INT, MPI_MINLOC, MPI_COMM_WORLD, &request));
    fg_mpi_wait(&request);
    if (worst.outcome == DONE)
        return FG_OK;
    int agreed = (int)status;
    int failed = worst.rank;
    if (failed == fg_self.rank && failed != 0)
        fg_error_prefix(error, "rank %d", failed);
    FG_MPI(MPI_Ibcast(&agreed, 1, MPI_INT, failed, MPI_COMM_WORLD, &request));
    fg_mpi_wait(&request);
    FG_MPI(MPI_Ibcast(error->message, sizeof error->message, MPI_CHAR, failed, MPI_COMM_WORLD, &request));
    fg_mpi_wait(&request);
    return (fg_status)agreed;
}

const char *fg_cluster_library(void) {
    static char text[MPI_MAX_LIBRARY_VERSION_STRING];
    int length = 0;
    FG_MPI(MPI_Get_library_version(text, &length));
    text[strcspn(text, ",\n")] = '\0';
    /* MPICH aligns its version with tabs or spaces. */
    char *kept = text;
    for (const char *at = text; *at; at++)
        if (!isblank((unsigned char)at[0]) || !isblank((unsigned char)at[1]))
            *kept++ = isblank((unsigned char)*at) ? ' ' : *at;
    *kept = '\0';
    return text;
}

bool fg_cluster_is_cuda_aware(void) {
#if defined(MPIX_CUDA_AWARE_SUPPORT) && MPIX_CUDA_AWARE_SUPPORT
    if (!world.started) {
        fg_launcher_forget();
        /* A lone process needs no daemon and no network, whose start would take up to a second. */
        (void)setenv("OMPI_MCA_ess_singleton_isolated", "1", 0);
        (void)setenv("OMPI_MCA_pml", "ob1", 0);
        (void)setenv("OMPI_MCA_btl", "self", 0);
        start_mpi();
    }
    return MPIX_Query_cuda_support() == 1;
#elif defined(MPIX_GPU_SUPPORT_CUDA)
    if (!world.started) {
        fg_launcher_forget();
        start_mpi();
    }
    int supported = 0;
    FG_MPI(MPIX_GPU_query_support(MPIX_GPU_SUPPORT_CUDA, &supported));
    return supported;
#else
    return false;
#endif
}
