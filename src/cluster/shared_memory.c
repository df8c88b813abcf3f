#include "cluster/shared_memory.h"
#include "cluster/world.h"
#include "runtime/device_queue.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/statvfs.h>
#include <unistd.h>

enum {
    SPARE_BYTES = 64 << 20, /* for MPI's own files, which fill as they are used */
};

struct fg_shared_memory {
    MPI_Win window;
};

/* MPI_UNDEFINED if it is on another node. */
static int node_rank_of(int rank) {
    MPI_Group job;
    MPI_Group node;
    int found = MPI_UNDEFINED;
    FG_MPI(MPI_Comm_group(MPI_COMM_WORLD, &job));
    FG_MPI(MPI_Comm_group(fg_node_ranks(), &node));
    FG_MPI(MPI_Group_translate_ranks(job, 1, &rank, node, &found));
    FG_MPI(MPI_Group_free(&node));
    FG_MPI(MPI_Group_free(&job));
    return found;
}

bool fg_node_has_rank(int rank) {
    return node_rank_of(rank) != MPI_UNDEFINED;
}

/* MPI makes the window as a sparse file in /dev/shm. Where that is too small, Open MPI fails on one rank and
 * leaves the others waiting, and elsewhere the first write to a missing page is SIGBUS. So this asks first.
 */
static bool has_room(size_t bytes) {
    struct statvfs space;
    struct rlimit file_size;
    if (statvfs("/dev/shm", &space) != 0 || (space.f_flag & ST_RDONLY) ||
        getrlimit(RLIMIT_FSIZE, &file_size) != 0)
        return false;
    bytes += SPARE_BYTES;
    if (space.f_bavail < bytes / space.f_frsize || file_size.rlim_cur < bytes)
        return false;
    void *addresses = mmap(NULL, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return addresses != MAP_FAILED && munmap(addresses, bytes) == 0;
}

static int size_of(MPI_Comm ranks) {
    int size = 0;
    FG_MPI(MPI_Comm_size(ranks, &size));
    return size;
}

/* Under srun, the node's ranks are told by Slurm, and MPI may not know that they share memory. */
static bool mpi_sees_one_node(void) {
    MPI_Comm sharing;
    FG_MPI(MPI_Comm_split_type(fg_node_ranks(), MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &sharing));
    bool same = size_of(sharing) == size_of(fg_node_ranks());
    FG_MPI(MPI_Comm_free(&sharing));
    return same;
}

static uint64_t sum_over_node(uint64_t value) {
    MPI_Request request;
    FG_MPI(MPI_Iallreduce(MPI_IN_PLACE, &value, 1, MPI_UINT64_T, MPI_SUM, fg_node_ranks(), &request));
    fg_mpi_wait(&request);
    return value;
}

fg_shared_memory *fg_shared_memory_open(size_t bytes, bool willing) {
    if (size_of(fg_node_ranks()) == 1)
        return NULL;
    bytes += bytes > 0 ? FG_PAGE_BYTES : 0; /* so that the part can start on a page */
    uint64_t total = sum_over_node(bytes);
    if (total == 0 || !fg_mpi_all(mpi_sees_one_node() && willing && has_room(total), fg_node_ranks()))
        return NULL;

    MPI_Win window = MPI_WIN_NULL;
    void *own = NULL;
    fg_watch watch;
    fg_watch_begin(&watch, "MPI_Win_allocate_shared", FG_WATCH_MPI);
    int code = MPI_Win_allocate_shared((MPI_Aint)bytes, 1, MPI_INFO_NULL, fg_node_ranks(), &own, &window);
    fg_watch_end(&watch);
    if (!fg_mpi_all(code == MPI_SUCCESS, fg_node_ranks()))
        return NULL;
    FG_MPI(MPI_Win_set_errhandler(window, MPI_ERRORS_RETURN));
    FG_MPI(MPI_Win_lock_all(MPI_MODE_NOCHECK, window));
    fg_shared_memory *shared = fg_mpi_allocate(1, sizeof *shared);
    shared->window = window;
    return shared;
}

/* Each process maps the window at an address of its own, which need only be a multiple of the system's page
 * size. So that is the only alignment on which they all agree. */
static void *part_of(const fg_shared_memory *shared, int node_rank) {
    MPI_Aint bytes = 0;
    int unit = 0;
    char *base = NULL;
    FG_MPI(MPI_Win_shared_query(shared->window, node_rank, &bytes, &unit, &base));
    return bytes > 0 ? base + -(uintptr_t)base % (uintptr_t)sysconf(_SC_PAGESIZE) : NULL;
}

void *fg_shared_memory_part(const fg_shared_memory *shared, int rank) {
    return shared && fg_node_has_rank(rank) ? part_of(shared, node_rank_of(rank)) : NULL;
}

void *fg_shared_memory_first(const fg_shared_memory *shared) {
    return part_of(shared, 0);
}

void fg_shared_memory_sync(const fg_shared_memory *shared) {
    if (shared)
        FG_MPI(MPI_Win_sync(shared->window));
}

void fg_shared_memory_close(fg_shared_memory *shared) {
    if (!shared)
        return;
    FG_MPI(MPI_Win_unlock_all(shared->window));
    (void)fg_mpi_all(true, fg_node_ranks()); /* a wait that can name a silent rank, which the next cannot */
    FG_MPI(MPI_Win_free(&shared->window));
    free(shared);
}
