/* What `inspect` says of a sampler: its settings, its times, and what its networks cost an image. Both
 * functions do nothing for a model without one. */
#ifndef FG_CLI_INSPECT_SAMPLER_H
#define FG_CLI_INSPECT_SAMPLER_H

#include "base/json.h"
#include "graph/model.h"

void fg_print_sampler(const fg_model *model);

/* The member "sampler" of the open object. */
void fg_write_sampler(const fg_model *model, fg_json *json);

#endif
