/* --help and --version, from the tables of commands and options. */
#include "cli/commands.h"
#include "cluster/cluster.h"
#include "facegen.h"

#include <stdio.h>

static void print_option(const fg_option *option) {
    char left[64];
    snprintf(left, sizeof left, "%s%s%s %s", option->short_name ? option->short_name : "",
             option->short_name ? ", " : "", option->name, option->value ? option->value : "");
    printf("  %-30s %s\n", left, option->help);
}

static void print_overview(void) {
    puts("facegen turns latent vectors into images, on a CPU, GPUs or a cluster.\n\nUsage:");
    for (const fg_command *command = fg_commands; command->run; command++)
        printf("  facegen %s\n      %s\n", command->usage, command->summary);
    puts("  facegen COMMAND --help\n  facegen --version\n\n"
         "Example:\n  facegen generate --count 64 -o faces.png\n\n"
         "Exit status: 0 done; 1 compare found a difference; 2 bad usage or input;\n"
         "3 failure at run time; 75 stopped by a signal.");
}

void fg_print_help(const fg_command *command) {
    if (!command) {
        print_overview();
        return;
    }
    printf("Usage: facegen %s\n\n%s\n", command->usage, command->summary);
    for (const fg_option *const *table = fg_option_tables; *table; table++) {
        const char *heading = "Outputs"; /* still to be printed, or NULL */
        for (const fg_option *option = *table; option->name; option++) {
            heading = option->heading ? option->heading : heading;
            if (!option->help || !(option->commands & command->bit))
                continue;
            if (heading)
                printf("\n%s:\n", heading);
            heading = NULL;
            print_option(option);
        }
    }
    printf("\nExamples:\n%s", command->examples);
}

void fg_print_version(void) {
    printf("facegen %s\n", facegen_version());
#ifdef FG_CUDA_VERSION
    printf("CUDA: %s\nGPU architectures: %s\n", FG_CUDA_VERSION, FG_CUDA_ARCHS);
#else
    puts("CUDA: none (built without nvcc)");
#endif
    printf("MPI: %s\n", fg_cluster_library());
}
