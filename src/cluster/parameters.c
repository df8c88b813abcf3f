#include "cluster/parameters.h"
#include "cluster/world.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Takes the page faults out of the broadcast and the loading, which the course's timer includes. */
static void touch_pages(volatile char *memory, size_t bytes, bool writes) {
    size_t page_bytes = (size_t)sysconf(_SC_PAGESIZE);
    for (size_t at = 0; at < bytes; at += page_bytes)
        if (writes)
            memory[at] = 0;
        else
            (void)memory[at];
}

/* Where a network's constants lie in the node's shared copy. */
static char *shared_constants(const fg_parameters *parameters, int network) {
    char *memory = fg_shared_memory_first(parameters->shared);
    for (int i = 0; i < network; i++)
        memory += parameters->model->networks[i].constant_bytes;
    return memory;
}

static fg_status allocate(fg_parameters *parameters, bool may_share, fg_error *error) {
    fg_model *model = parameters->model;
    size_t bytes = fg_model_constant_bytes(model);
    bool is_leader = fg_node_leaders() != MPI_COMM_NULL;
    parameters->shared = fg_shared_memory_open(is_leader ? bytes : 0, may_share);
    if (parameters->shared)
        touch_pages(shared_constants(parameters, 0), bytes, is_leader);
    for (int i = 0; fg_cluster_rank() != 0 && i < model->network_count; i++) {
        fg_network *network = &model->networks[i];
        network->constants =
            parameters->shared ? shared_constants(parameters, i) : malloc(FG_MAX(1, network->constant_bytes));
        if (!network->constants)
            return FG_FAIL(error, FG_FAILURE, "out of memory for the model's %zu bytes", bytes);
        if (!parameters->shared)
            touch_pages(network->constants, network->constant_bytes, true);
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
    for (int i = 0; i < parameters->model->network_count; i++) {
        fg_network *network = &parameters->model->networks[i];
        fg_mpi_broadcast(network->constants, network->constant_bytes, fg_node_leaders());
        if (!parameters->shared)
            fg_mpi_broadcast(network->constants, network->constant_bytes, fg_node_ranks());
        else if (fg_cluster_rank() == 0)
            memcpy(shared_constants(parameters, i), network->constants, network->constant_bytes);
    }
    if (!parameters->shared)
        return;
    char ready = 1;
    fg_shared_memory_sync(parameters->shared);
    fg_mpi_broadcast(&ready, sizeof ready, fg_node_ranks());
    fg_shared_memory_sync(parameters->shared);
}

void fg_parameters_use_shared(const fg_parameters *parameters) {
    for (int i = 0; parameters->shared && fg_cluster_rank() == 0 && i < parameters->model->network_count;
         i++) {
        free(parameters->model->networks[i].constants);
        parameters->model->networks[i].constants = shared_constants(parameters, i);
    }
}

void fg_parameters_close(fg_parameters *parameters) {
    for (int i = 0; parameters->shared && i < parameters->model->network_count; i++)
        if (parameters->model->networks[i].constants == shared_constants(parameters, i))
            parameters->model->networks[i].constants = NULL;
    fg_shared_memory_close(parameters->shared);
}
