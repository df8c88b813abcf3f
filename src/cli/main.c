/* Picks the command, reads its options, joins the other ranks and reports the outcome once. */
#include "cli/commands.h"
#include "cluster/cluster.h"
#include "job/log.h"
#include "job/signals.h"

#include <errno.h>
#include <stdio.h>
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

static fg_status serve(const request *wanted, fg_error *error) {
    bool prints_only = !wanted->command || wanted->options.help;
    if (fg_cluster_rank() != 0 && (prints_only || !wanted->command->on_every_rank))
        return FG_OK;
    fg_status status = FG_OK;
    if (wanted->version)
        fg_print_version();
    else if (prints_only)
        fg_print_help(wanted->command);
    else
        status = wanted->command->run(&wanted->options, error);
    if ((fflush(stdout) != 0 || ferror(stdout)) && status == FG_OK)
        return FG_FAIL(error, FG_FAILURE, "standard output: %s", strerror(errno));
    return status;
}

int main(int argc, char **argv) {
    /* Whole lines only: Open MPI 5's mpirun can move an unfinished line to standard output. */
    (void)setvbuf(stderr, NULL, _IOLBF, BUFSIZ);
    request wanted = {0};
    fg_error error = {""};
    fg_status status = read_request(argc - 1, argv + 1, &wanted, &error);
    fg_log_set_quiet(wanted.options.quiet);
    if (wanted.command && (wanted.command->bit & (FG_FOR_COURSE | FG_FOR_GENERATE)))
        fg_signals_catch();
    status = fg_cluster_join(status, &error);
    if (status == FG_OK)
        status = fg_cluster_agree(serve(&wanted, &error), &error);
    if (status != FG_OK && error.message[0] && fg_cluster_speaks())
        fprintf(stderr, "facegen: %s\n", error.message);
    fg_cluster_leave();
    return (int)status;
}
