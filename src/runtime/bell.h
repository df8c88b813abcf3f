/* How one thread wakes another: each ring lets one wait return. */
#ifndef FG_RUNTIME_BELL_H
#define FG_RUNTIME_BELL_H

#include <semaphore.h>
#include <stdbool.h>

/* On Linux an unshared semaphore holds no resource, and only a signal can make its calls fail. */
typedef sem_t fg_bell;

static inline void fg_bell_init(fg_bell *bell) {
    sem_init(bell, 0, 0);
}

static inline void fg_bell_ring(fg_bell *bell) {
    sem_post(bell);
}

static inline void fg_bell_wait(fg_bell *bell) {
    while (sem_wait(bell) != 0) {
    }
}

/* Takes a ring if there is one. */
static inline bool fg_bell_rang(fg_bell *bell) {
    return sem_trywait(bell) == 0;
}

#endif
