/* The program's commands. A new one is a declaration here and an entry in commands.c. */
#ifndef FG_CLI_COMMANDS_H
#define FG_CLI_COMMANDS_H

#include "cli/options.h"

/* Returns the exit status. main prints `error` if it is not empty and the status is not FG_OK. */
typedef fg_status fg_command_function(const fg_options *options, fg_error *error);

fg_command_function fg_command_course, fg_command_generate, fg_command_compare, fg_command_inspect,
    fg_command_bench, fg_command_score;

typedef struct {
    const char *name;    /* NULL: the course's form, which has none */
    const char *program; /* a program of this name runs this command; or NULL */
    unsigned bit;        /* FG_FOR_ */
    fg_command_function *run;
    bool on_every_rank; /* otherwise the first copy runs it, and MPI is not started */
    int min_operands, max_operands;
    const char *usage, *summary, *examples;
} fg_command;

/* Ends with an entry whose `run` is NULL. */
extern const fg_command fg_commands[];

/* With NULL, the help of the whole program. */
void fg_print_help(const fg_command *command);
void fg_print_version(void);

#endif
