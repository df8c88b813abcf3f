#include "runtime/affinity.h"

#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>

/* Adds the cores of a list such as "0-7,16-23". */
static void parse_cores(char *text, cpu_set_t *cores) {
    for (char *end = text;; text = end + 1) {
        unsigned long first = strtoul(text, &end, 10);
        if (end == text)
            return;
        unsigned long last = *end == '-' ? strtoul(end + 1, &end, 10) : first;
        for (unsigned long core = first; core <= last && core < CPU_SETSIZE; core++)
            CPU_SET(core, cores);
        if (*end != ',')
            return;
    }
}

static void read_local_cores(const char *folder, cpu_set_t *cores) {
    char path[PATH_MAX];
    char text[4096];
    CPU_ZERO(cores);
    snprintf(path, sizeof path, "%s/local_cpulist", folder);
    FILE *file = fopen(path, "re");
    if (!file)
        return;
    if (fgets(text, sizeof text, file))
        parse_cores(text, cores);
    (void)fclose(file);
}

int fg_bind_near_device(const char *folder, int min_cores) {
    cpu_set_t allowed;
    cpu_set_t local;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0)
        return 0;
    read_local_cores(folder, &local);
    CPU_AND(&local, &local, &allowed);
    int count = CPU_COUNT(&local);
    return count >= min_cores && sched_setaffinity(0, sizeof local, &local) == 0 ? count : 0;
}
