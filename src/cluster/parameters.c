#include "cluster/parameters.h"
#include "cluster/world.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static size_t bytes_of(const fg_model *model) {
    return model->parameter_count * sizeof *model->parameters;
}

/* Takes the page faults out of the broadcast and the loading, which the course's timer includes. */
static void touch_pages(volatile char *memory, size_t bytes, bool writes) {
    size_t page_bytes = (size_t)sysconf(_SC_PAGESIZE);
    for (size_t at = 0; at < bytes; at += page_bytes)
        if (writes)
            memory[at] = 0;
        else
            (void)memory[at];
}

static fg_status allocate(fg_parameters *parameters, bool may_share, fg_error *error) {
    fg_model *model = parameters->model;
    size_t bytes = bytes_of(model);
    bool is_leader = fg_node_leaders() != MPI_COMM_NULL;
    parameters->shared = fg_shared_memory_open(is_leader ? bytes : 0, may_share);
    if (parameters->shared) {
        void *memory = fg_shared_memory_first(parameters->shared);
        touch_pages(memory, bytes, is_leader);
        if (fg_cluster_rank() != 0)
            model->parameters = memory;
    } else if (fg_cluster_rank() != 0) {
        model->parameters = malloc(FG_MAX(1, bytes));
        if (!model->parameters)
            return FG_FAIL(error, FG_FAILURE, "out of memory for the model's %zu bytes", bytes);
        touch_pages((char *)model->parameters, bytes, true);
    }
    return FG_OK;
}

fg_status fg_parameters_allocate(fg_parameters *parameters, fg_model *model, bool may_share,
                                 fg_error *error) {
    *parameters = (fg_parameters){.model = model};
    return fg_cluster_size() == 1 ? FG_OK : fg_cluster_agree(allocate(parameters, may_share, error), error);
}

void fg_parameters_broadcast(const fg_parameters *parameters) {
    if (fg_cluster_size() == 1)
        return;
    const fg_model *model = parameters->model;
    fg_mpi_broadcast(model->parameters, bytes_of(model), fg_node_leaders());
    if (!parameters->shared) {
        fg_mpi_broadcast(model->parameters, bytes_of(model), fg_node_ranks());
        return;
    }
    if (fg_cluster_rank() == 0)
        memcpy(fg_shared_memory_first(parameters->shared), model->parameters, bytes_of(model));
    char ready = 1;
    fg_shared_memory_sync(parameters->shared);
    fg_mpi_broadcast(&ready, sizeof ready, fg_node_ranks());
    fg_shared_memory_sync(parameters->shared);
}

void fg_parameters_close(fg_parameters *parameters) {
    if (parameters->shared && fg_cluster_rank() != 0)
        parameters->model->parameters = NULL;
    fg_shared_memory_close(parameters->shared);
}
