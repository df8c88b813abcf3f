/* A thread is bound near its GPU, but only within the cores that it was given. */
#include "check.h"
#include "runtime/affinity.h"

#include <sched.h>
#include <unistd.h>

/* A folder stands in for a GPU's in sysfs. Returns the cores that the thread may use afterwards. */
static int cores_after_binding(const cpu_set_t *allowed, const char *local_cores, int min_cores, int bound) {
    char folder[] = "/tmp/facegen-pci-XXXXXX";
    char path[64];
    CHECK(mkdtemp(folder) && sched_setaffinity(0, sizeof *allowed, allowed) == 0, "setting up");
    snprintf(path, sizeof path, "%s/local_cpulist", folder);
    FILE *file = fopen(path, "w");
    CHECK(file && fputs(local_cores, file) >= 0 && fclose(file) == 0, "%s", path);
    CHECK(fg_bind_near_device(folder, min_cores) == bound, "near %s", local_cores);
    cpu_set_t now;
    CHECK(unlink(path) == 0 && rmdir(folder) == 0 && sched_getaffinity(0, sizeof now, &now) == 0,
          "cleaning up");
    return CPU_COUNT(&now);
}

int main(void) {
    cpu_set_t all;
    cpu_set_t one;
    CHECK(sched_getaffinity(0, sizeof all, &all) == 0, "affinity");
    int count = CPU_COUNT(&all);
    int core = sched_getcpu();
    char list[64];
    snprintf(list, sizeof list, "2000-2010,%d,3000\n", core);
    CPU_ZERO(&one);
    CPU_SET(core, &one);
    CHECK(cores_after_binding(&all, list, 1, 1) == 1, "one local core");
    CHECK(cores_after_binding(&all, list, 2, 0) == count, "too few local cores");
    CHECK(cores_after_binding(&all, "2000-2010\n", 1, 0) == count, "no local core");
    CHECK(cores_after_binding(&all, "\n", 1, 0) == count, "an empty list");
    CHECK(cores_after_binding(&one, "0-1023\n", 1, 1) == 1, "cores that the job was not given");
    CHECK(fg_bind_near_device("/no/such/device", 1) == 0, "an unknown device");
    return 0;
}
