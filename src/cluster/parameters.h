/* Gives every rank the model's parameters. They travel once to each node, whose ranks then share one copy if
 * they can. Every rank calls all of these. */
#ifndef FG_CLUSTER_PARAMETERS_H
#define FG_CLUSTER_PARAMETERS_H

#include "cluster/shared_memory.h"
#include "graph/model.h"

typedef struct {
    fg_model *model;
    fg_shared_memory *shared; /* NULL: each rank has a copy of its own */
} fg_parameters;

/* Gives each network its `constants` on the ranks other than 0. All get the same status. */
fg_status fg_parameters_allocate(fg_parameters *parameters, fg_model *model, bool may_share, fg_error *error);

void fg_parameters_broadcast(const fg_parameters *parameters);

/* After the broadcast, while nothing reads the constants: rank 0 frees its own copy if its node has a shared
 * one. */
void fg_parameters_use_shared(const fg_parameters *parameters);

/* Before the model is freed. Safe on a zeroed struct. */
void fg_parameters_close(fg_parameters *parameters);

#endif
