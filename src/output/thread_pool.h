/* The threads that encode and write.
 *
 * A task has two steps. Its `encode` step, which it may lack, runs beside any other step, and leaves its
 * result in buffers that the pool lends it. Its `append` step follows, once all earlier tasks of its queue
 * have ended. A free thread takes the oldest step that can run, so no thread ever waits for its turn at a
 * file.
 *
 * One thread at a time submits and waits. After a step has failed no more start, and every wait returns that
 * failure once none is running. */
#ifndef FG_OUTPUT_THREAD_POOL_H
#define FG_OUTPUT_THREAD_POOL_H

#include "output/images.h"

typedef struct fg_thread_pool fg_thread_pool;
typedef struct fg_task fg_task;

/* `buffers` is NULL for a task without an encode step. */
typedef fg_status fg_task_step(const fg_task *task, fg_task_buffers *buffers, fg_error *error);

struct fg_task {
    fg_task_step *encode, *append;
    /* The steps' arguments. */
    void *context;
    size_t index;
    fg_images images;
};

/* Set `pool` and leave the rest zero. It must outlive its tasks. */
typedef struct {
    fg_thread_pool *pool;
    uint64_t submitted, ended;
} fg_task_queue;

/* Threads start when there is work for them. */
fg_status fg_thread_pool_open(int thread_count, fg_thread_pool **opened, fg_error *error);

/* Waits first if the pool holds too many tasks. */
fg_status fg_task_submit(fg_task_queue *queue, fg_task task, fg_error *error);

/* Tasks submitted so far, to all queues. */
uint64_t fg_thread_pool_submitted(const fg_thread_pool *pool);

/* Returns when the first `task_count` tasks have ended. */
fg_status fg_thread_pool_wait(fg_thread_pool *pool, uint64_t task_count, fg_error *error);
fg_status fg_thread_pool_wait_for_all(fg_thread_pool *pool, fg_error *error);

/* Waits only for the steps that are running. Safe on NULL. */
void fg_thread_pool_close(fg_thread_pool *pool);

#endif
