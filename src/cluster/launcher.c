#include "cluster/launcher.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int number_in(const char *variable, int otherwise) {
    const char *text = getenv(variable);
    return text ? (int)strtol(text, NULL, 10) : otherwise;
}

/* Whether this process is a command typed in the shell of `srun --pty`. Steps that are started from such a
 * shell inherit its variables, but their tasks have no terminal. */
static bool is_in_interactive_shell(void) {
    if (!getenv("SLURM_PTY_PORT") || number_in("SLURM_TASK_PID", 0) == getpid())
        return false;
    int terminal = open("/dev/tty", O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    return terminal >= 0 && close(terminal) == 0;
}

static fg_launcher from_mpi(const char *name, int rank, int size) {
    return (fg_launcher){.name = name,
                         .remedy = "use the mpirun of the MPI that built facegen (see facegen --version)",
                         .rank = rank,
                         .size = size,
                         .starts_mpi = size != 1,
                         .node = -1};
}

static fg_launcher from_srun(bool takes_pmi) {
    int size = number_in("SLURM_STEP_NUM_TASKS", 1);
    if (is_in_interactive_shell())
        return (fg_launcher){.size = 1, .node = -1, .ignored_tasks = size - 1};
    return (fg_launcher){.name = "srun",
                         .remedy =
                             takes_pmi ? "use srun --mpi=pmi2, or mpiexec" : "use srun --mpi=pmix, or mpirun",
                         .rank = number_in("SLURM_PROCID", 0),
                         .size = size,
                         .starts_mpi = size != 1 && (takes_pmi || getenv("PMIX_RANK")),
                         .node = number_in("SLURM_NODEID", -1)};
}

/* MPI's own launchers come first, because under them Slurm's variables describe their daemons, or the step
 * that they were started in. SLURM_NTASKS is never read: in a batch script it counts tasks that do not run.
 */
fg_launcher fg_launcher_find(bool takes_pmi) {
    if (getenv("OMPI_COMM_WORLD_SIZE"))
        return from_mpi("mpirun", number_in("OMPI_COMM_WORLD_RANK", 0), number_in("OMPI_COMM_WORLD_SIZE", 1));
    bool is_hydra = getenv("MPI_LOCALNRANKS") != NULL;
    if (is_hydra || (getenv("PMI_SIZE") && !getenv("SLURM_STEP_NUM_TASKS")))
        return from_mpi("mpiexec", number_in("PMI_RANK", number_in("PMI_ID", 0)), number_in("PMI_SIZE", 0));
    if (getenv("SLURM_STEP_NUM_TASKS"))
        return from_srun(takes_pmi);
    return getenv("PMIX_RANK") ? from_mpi(NULL, number_in("PMIX_RANK", 0), 0) : fg_no_launcher;
}

static bool is_launchers(const char *entry) {
    static const char *const prefixes[] = {
        "PMIX_",          "PMI_",           "OMPI_COMM_WORLD_", "OMPI_MCA_ess",
        "OMPI_MCA_orte_", "SLURM_STEP_ID=", "SLURM_STEPID="};
    for (size_t i = 0; i < sizeof prefixes / sizeof *prefixes; i++)
        if (strncmp(entry, prefixes[i], strlen(prefixes[i])) == 0)
            return true;
    return false;
}

void fg_launcher_forget(void) {
    char **kept = environ;
    for (char **entry = environ; *entry; entry++)
        if (!is_launchers(*entry))
            *kept++ = *entry;
    *kept = NULL;
}
