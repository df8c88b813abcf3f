/* Which rank this process is. This file calls no other of its folder. */
#include "cluster/world.h"

fg_rank_identity fg_self = {.launcher.size = 1, .size = 1};

int fg_cluster_rank(void) {
    return fg_self.rank;
}

int fg_cluster_size(void) {
    return fg_self.size;
}

bool fg_cluster_was_launched(void) {
    return fg_self.launcher.remedy != NULL;
}

int fg_cluster_ignored_tasks(void) {
    return fg_self.launcher.ignored_tasks;
}

int fg_mpi_launch_rank(void) {
    return fg_self.size > 1 ? fg_self.rank : fg_self.launcher.rank;
}

bool fg_cluster_speaks(void) {
    return fg_mpi_launch_rank() == 0;
}
