/* What `inspect` and `bench` print above the layers of each network of a list. */
#ifndef FG_CLI_NETWORK_HEADING_H
#define FG_CLI_NETWORK_HEADING_H

#include "graph/model.h"

/* Prints nothing for a model that is one network. */
static inline void fg_print_network_heading(const fg_model *model, int network) {
    int runs = fg_invocations_of(&model->invocations, network);
    if (fg_model_is_list(model))
        printf("%s, run %d time%s an image:\n", model->networks[network].name, runs, runs == 1 ? "" : "s");
}

#endif
