/* How one thread wakes another: each post lets one wait return. */
#ifndef FG_BASE_SEMAPHORE_H
#define FG_BASE_SEMAPHORE_H

#include <semaphore.h>
#include <stdbool.h>
#include <time.h>

/* On Linux an unshared semaphore holds no resource, and only a signal can make its calls fail. */
typedef sem_t fg_semaphore;

static inline void fg_semaphore_init(fg_semaphore *semaphore) {
    sem_init(semaphore, 0, 0);
}

static inline void fg_semaphore_post(fg_semaphore *semaphore) {
    sem_post(semaphore);
}

static inline void fg_semaphore_wait(fg_semaphore *semaphore) {
    while (sem_wait(semaphore) != 0) {
    }
}

/* Both return whether they took a post. The second waits up to a twentieth of a second for one. */
static inline bool fg_semaphore_try_wait(fg_semaphore *semaphore) {
    return sem_trywait(semaphore) == 0;
}

static inline bool fg_semaphore_wait_briefly(fg_semaphore *semaphore) {
    struct timespec now = {0, 0};
    clock_gettime(CLOCK_REALTIME, &now);
    long nanoseconds = now.tv_nsec + 50000000;
    struct timespec deadline = {now.tv_sec + nanoseconds / 1000000000, nanoseconds % 1000000000};
    return sem_timedwait(semaphore, &deadline) == 0;
}

#endif
