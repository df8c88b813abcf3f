/* Picks the command, reads its options, joins the other ranks and reports the outcome once. */
#include "cli/commands.h"
#include "cluster/cluster.h"
#include "cluster/stalls.h"
#include "job/log.h"
#include "job/process.h"
#include "job/signals.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    const fg_command *command; /* NULL: only help or the version is wanted */
    fg_options options;
    bool version;
} request;

static bool is(const char *word, const char *name) {
    return name && strcmp(word, name) == 0;
}

/* `*skipped` counts the words that named it. Without a name it is the course's form. */
static const fg_command *find_command(const char *program, const char *word, int *skipped) {
    const fg_command *nameless = NULL;
    for (const fg_command *command = fg_commands; command->run; command++) {
        *skipped = is(program, command->program) ? 0 : 1;
        if (is(program, command->program) || is(word, command->name))
            return command;
        if (!command->name)
            nameless = command;
    }
    *skipped = 0;
    return nameless;
}

static fg_status check_operands(const fg_command *command, const fg_words *operands, fg_error *error) {
    if (operands->count >= command->min_operands && operands->count <= command->max_operands)
        return FG_OK;
    if (!command->name && operands->count > 0 && !strpbrk(operands->words[0], "./"))
        return FG_FAIL(error, FG_BAD_INPUT, "%s: unknown command (facegen --help lists them)",
                       operands->words[0]);
    if (operands->count > command->max_operands)
        return FG_FAIL(error, FG_BAD_INPUT, "%s: unexpected argument (usage: facegen %s)",
                       operands->words[command->max_operands], command->usage);
    return FG_FAIL(error, FG_BAD_INPUT, "found %d of %d arguments (usage: facegen %s)", operands->count,
                   command->min_operands, command->usage);
}

static fg_status read_request(int count, char **words, request *wanted, fg_error *error) {
    const char *program = program_invocation_short_name;
    const char *first = count > 0 ? words[0] : "";
    int skipped = 0;
    const fg_command *command = find_command(program, first, &skipped);
    wanted->version = is(first, "--version");
    wanted->options.help =
        is(program, "facegen") && (is(first, "--help") || is(first, "-h") || is(first, "help"));
    if (wanted->version || wanted->options.help)
        return FG_OK;
    if (!command || (count == 0 && is(program, "facegen")))
        return FG_FAIL(error, FG_BAD_INPUT, "no command was given (facegen --help lists them)");
    wanted->command = command;
    FG_TRY(fg_options_parse(command->bit, count - skipped, words + skipped, &wanted->options, error));
    if (is(program, "facegen_seq"))
        wanted->options.job.device.names = "cpu";
    return wanted->options.help ? FG_OK : check_operands(command, &wanted->options.operands, error);
}

static bool needs_all_ranks(const request *wanted) {
    return wanted->command && !wanted->options.help && wanted->command->on_every_rank;
}

static fg_status run_request(const request *wanted, fg_error *error) {
    fg_status status = FG_OK;
    if (wanted->version)
        fg_print_version();
    else if (!wanted->command || wanted->options.help)
        fg_print_help(wanted->command);
    else
        status = wanted->command->run(&wanted->options, error);
    if ((fflush(stdout) != 0 || ferror(stdout)) && status == FG_OK)
        return FG_FAIL(error, FG_FAILURE, "standard output: %s", strerror(errno));
    return status;
}

/* Outside a launcher and Slurm no allocation is wasted by waiting, and the wait may be for a person. */
static double stall_timeout(const request *wanted) {
    const double default_seconds = 600;
    if (fg_option_given(&wanted->options, "--stall-timeout"))
        return wanted->options.stall_timeout;
    bool on_cluster = fg_cluster_was_launched() || getenv("SLURM_JOB_ID");
    return on_cluster && wanted->command && wanted->command->bit != FG_FOR_BENCH ? default_seconds : 0;
}

/* `status` tells whether the request could be read. A bad one is joined too, so that it is reported once. */
static fg_status run_on_all_ranks(const request *wanted, fg_status status, fg_error *error) {
    if (wanted->command && (wanted->command->bit & (FG_FOR_COURSE | FG_FOR_GENERATE)))
        fg_signals_catch();
    if (status == FG_OK)
        status = fg_stalls_watch(stall_timeout(wanted), !wanted->options.quiet, error);
    FG_TRY(fg_cluster_join(status, error));
    return fg_cluster_agree(run_request(wanted, error), error);
}

int main(int argc, char **argv) {
    /* Whole lines only: Open MPI 5's mpirun can move an unfinished line to standard output. */
    (void)setvbuf(stderr, NULL, _IOLBF, BUFSIZ);
    request wanted = {0};
    fg_error error = {""};
    fg_status status = fg_process_begin(&error);
    if (status == FG_OK)
        status = read_request(argc - 1, argv + 1, &wanted, &error);
    fg_log_set_quiet(wanted.options.quiet);
    fg_cluster_find_launcher(wanted.options.no_mpi);
    bool joins = status != FG_OK || needs_all_ranks(&wanted);
    if (joins)
        status = run_on_all_ranks(&wanted, status, &error);
    else if (fg_cluster_speaks())
        status = run_request(&wanted, &error);
    if (status != FG_OK && error.message[0] && fg_cluster_speaks())
        fprintf(stderr, "facegen: %s\n", error.message);
    if (joins)
        fg_cluster_leave();
    fg_process_end();
    return (int)status;
}
