/* Who started this process, as its environment tells. This file needs no MPI calls. */
#ifndef FG_CLUSTER_LAUNCHER_H
#define FG_CLUSTER_LAUNCHER_H

#include <stdbool.h>

typedef struct {
    const char *name;   /* NULL: no launcher, or one that is known only by PMIx */
    const char *remedy; /* if its copies do not find each other */
    int rank, size;     /* the size is 0 if only MPI can tell it */
    bool starts_mpi;
    int node;          /* Slurm's number for it, or -1 where MPI knows better */
    int ignored_tasks; /* the others of the step whose interactive shell started this process */
} fg_launcher;

/* What a process has that was not launched. */
static const fg_launcher fg_no_launcher = {.size = 1, .node = -1};

/* `takes_pmi` tells whether the MPI library can start under launchers without PMIx. */
fg_launcher fg_launcher_find(bool takes_pmi);

/* Removes the variables by which MPI would try to join a launcher's job. */
void fg_launcher_forget(void);

#endif
