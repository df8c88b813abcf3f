#include "base/threads.h"

#include "base/allocate.h"

#include <ctype.h>
#include <omp.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>

void fg_thread_unpin(void) {
    if (omp_get_proc_bind() == omp_proc_bind_false)
        return;
    (void)omp_get_place_num(); /* OpenMP pins a thread that it sees for the first time, so let that be now */
    cpu_set_t cores;
    CPU_ZERO(&cores);
    for (int place = 0; place < omp_get_num_places(); place++) {
        int ids[CPU_SETSIZE], count = omp_get_place_num_procs(place);
        if (count > CPU_SETSIZE)
            return;
        omp_get_place_proc_ids(place, ids);
        for (int i = 0; i < count; i++)
            CPU_SET(ids[i], &cores);
    }
    if (CPU_COUNT(&cores) > 0)
        (void)sched_setaffinity(0, sizeof cores, &cores); /* a failure costs only speed */
}

typedef struct {
    void *(*run)(void *);
    void *argument;
} thread_call;

static void *run_unpinned(void *argument) {
    thread_call call = *(thread_call *)argument;
    free(argument);
    fg_thread_unpin();
    return call.run(call.argument);
}

fg_status fg_thread_start(pthread_t *thread, void *(*run)(void *), void *argument, fg_error *error) {
    thread_call *call;
    FG_TRY(FG_ALLOCATE(call, 1, "a thread", error));
    *call = (thread_call){run, argument};
    int code = pthread_create(thread, NULL, run_unpinned, call);
    if (code == 0)
        return FG_OK;
    free(call);
    return FG_FAIL(error, FG_FAILURE, "cannot start a thread: %s", strerror(code));
}

/* OMP_STACKSIZE is a number of KiB, or a number followed by B, K, M or G. 0 if it is not set. */
static size_t openmp_stack_bytes(void) {
    static const char units[] = "BKMG";
    const char *text = getenv("OMP_STACKSIZE");
    if (!text)
        return 0;
    char *rest = NULL;
    size_t number = strtoull(text, &rest, 10);
    rest += strspn(rest, " ");
    const char *unit = strchr(units, *rest ? toupper((unsigned char)*rest) : 'K');
    return unit ? number << 10 * (unit - units) : 0;
}

static void *wait_for_lock(void *lock) {
    pthread_mutex_lock(lock);
    pthread_mutex_unlock(lock);
    return NULL;
}

/* Has `count` threads alive at once, and ends them again. Returns 0 or an errno value. */
static int try_threads(pthread_t *threads, int count) {
    pthread_attr_t attributes;
    int code = pthread_attr_init(&attributes);
    if (code != 0)
        return code;
    (void)pthread_attr_setstacksize(&attributes,
                                    openmp_stack_bytes()); /* too small a size keeps the default */
    pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    int started = 0;
    while (started < count &&
           (code = pthread_create(&threads[started], &attributes, wait_for_lock, &lock)) == 0)
        started++;
    pthread_mutex_unlock(&lock);
    while (started > 0)
        pthread_join(threads[--started], NULL);
    pthread_attr_destroy(&attributes);
    return code;
}

fg_status fg_thread_start_team(int size, fg_error *error) {
    if (size <= 1)
        return FG_OK;
    pthread_t *threads;
    FG_TRY(FG_ALLOCATE(threads, size, "the threads", error));
    int code = try_threads(threads, size); /* one more than the team needs leaves room for its own tables */
    free(threads);
    if (code != 0)
        return FG_FAIL(error, FG_FAILURE, "cannot start %d threads: %s", size, strerror(code));
#pragma omp parallel num_threads(size)
    fg_thread_unpin();
    return FG_OK;
}
