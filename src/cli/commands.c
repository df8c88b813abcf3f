/* Every command, in the order of the help. */
#include "cli/commands.h"

const fg_command fg_commands[] = {
    {.run = NULL},
};
