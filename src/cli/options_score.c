/* The options of scoring, in the order of the help. */
#include "cli/options.h"

const fg_option fg_score_option_table[] = {
    {.name = NULL},
};
