#include "output/thread_pool.h"

#include "base/allocate.h"
#include "base/threads.h"

#include <stdlib.h>

enum {
    MAX_TASKS = 1024,
    BUFFERS_PER_THREAD = 2, /* so that a thread can go on while its last result waits for its turn */
};

typedef enum {
    TASK_TO_ENCODE,
    TASK_TO_APPEND,
    TASK_RUNNING,
    TASK_ENDED,
} task_state;

typedef struct {
    task_state state;
    fg_task_queue *queue;
    uint64_t turn; /* in its queue */
    fg_task_buffers *buffers;
    fg_task task;
} pool_entry;

struct fg_thread_pool {
    pthread_t *workers;
    int worker_count, max_workers;
    fg_task_buffers *buffers;
    int buffer_count;

    pthread_mutex_t lock; /* guards the rest; its calls and the conditions' cannot fail */
    pthread_cond_t wakes_worker, wakes_submitter;
    pool_entry entries[MAX_TASKS];      /* a ring */
    uint64_t submitted, ended, awaited; /* all tasks below `ended` have ended */
    fg_task_buffers **free_buffers;     /* a stack, so that a thread gets back those that are in its cache */
    int free_buffer_count, running_steps;
    bool closing;
    fg_status status; /* the first failure */
    fg_error error;
};

static bool can_run(const fg_thread_pool *pool, const pool_entry *entry) {
    if (pool->status != FG_OK)
        return false;
    if (entry->state == TASK_TO_ENCODE)
        return pool->free_buffer_count > 0;
    return entry->state == TASK_TO_APPEND && entry->turn == entry->queue->ended;
}

/* Tasks get their buffers in the order of submission, so the oldest task never lacks them. */
static pool_entry *oldest_runnable(fg_thread_pool *pool) {
    for (uint64_t number = pool->ended; number < pool->submitted; number++)
        if (can_run(pool, &pool->entries[number % MAX_TASKS]))
            return &pool->entries[number % MAX_TASKS];
    return NULL;
}

static bool wait_is_over(const fg_thread_pool *pool) {
    return pool->status == FG_OK ? pool->ended >= pool->awaited : pool->running_steps == 0;
}

static void end_task(fg_thread_pool *pool, pool_entry *entry) {
    entry->state = TASK_ENDED;
    entry->queue->ended++;
    if (entry->buffers)
        pool->free_buffers[pool->free_buffer_count++] = entry->buffers;
    while (pool->ended < pool->submitted && pool->entries[pool->ended % MAX_TASKS].state == TASK_ENDED)
        pool->ended++;
}

/* Releases the lock while the step runs. */
static void run_step(fg_thread_pool *pool, pool_entry *entry) {
    bool encodes = entry->state == TASK_TO_ENCODE;
    fg_task_step *step = encodes ? entry->task.encode : entry->task.append;
    if (encodes)
        entry->buffers = pool->free_buffers[--pool->free_buffer_count];
    entry->state = TASK_RUNNING;
    pool->running_steps++;
    if (oldest_runnable(pool))
        pthread_cond_signal(&pool->wakes_worker);
    pthread_mutex_unlock(&pool->lock);

    fg_error error;
    fg_status status = step(&entry->task, entry->buffers, &error);

    pthread_mutex_lock(&pool->lock);
    if (status != FG_OK && pool->status == FG_OK) {
        pool->status = status;
        pool->error = error;
    }
    pool->running_steps--;
    if (encodes)
        entry->state = TASK_TO_APPEND;
    else
        end_task(pool, entry);
    if (wait_is_over(pool))
        pthread_cond_signal(&pool->wakes_submitter);
}

/* Appends a result at once if its turn has come, while it is still in this core's cache. */
static bool run_oldest_task(fg_thread_pool *pool) {
    pool_entry *entry = oldest_runnable(pool);
    if (!entry)
        return false;
    run_step(pool, entry);
    if (can_run(pool, entry))
        run_step(pool, entry);
    return true;
}

static void *work(void *argument) {
    fg_thread_pool *pool = argument;
    pthread_mutex_lock(&pool->lock);
    while (!pool->closing)
        if (!run_oldest_task(pool))
            pthread_cond_wait(&pool->wakes_worker, &pool->lock);
    pthread_mutex_unlock(&pool->lock);
    return NULL;
}

/* If a further thread cannot start, those that there are do all the work. */
static fg_status add_worker(fg_thread_pool *pool, fg_error *error) {
    fg_status status = fg_thread_start(&pool->workers[pool->worker_count], work, pool, error);
    if (status != FG_OK && pool->worker_count == 0)
        return status;
    if (status == FG_OK)
        pool->worker_count++;
    else
        pool->max_workers = pool->worker_count;
    return FG_OK;
}

fg_status fg_thread_pool_open(int thread_count, fg_thread_pool **opened, fg_error *error) {
    static const char what[] = "the writing threads";
    fg_thread_pool *pool;
    FG_TRY(FG_ALLOCATE(pool, 1, what, error));
    size_t buffer_count = BUFFERS_PER_THREAD * (size_t)thread_count;
    pool->max_workers = thread_count;
    pool->workers = fg_allocate((size_t)thread_count, sizeof *pool->workers, what, error);
    pool->buffers = fg_allocate(buffer_count, sizeof *pool->buffers, what, error);
    pool->free_buffers = fg_allocate(buffer_count, sizeof(fg_task_buffers *), what, error);
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->wakes_worker, NULL);
    pthread_cond_init(&pool->wakes_submitter, NULL);
    if (!pool->workers || !pool->buffers || !pool->free_buffers) {
        fg_thread_pool_close(pool);
        return FG_FAILURE;
    }
    pool->buffer_count = pool->free_buffer_count = (int)buffer_count;
    for (size_t i = 0; i < buffer_count; i++)
        pool->free_buffers[i] = &pool->buffers[i];
    *opened = pool;
    return FG_OK;
}

fg_status fg_task_submit(fg_task_queue *queue, fg_task task, fg_error *error) {
    fg_thread_pool *pool = queue->pool;
    if (pool->submitted >= MAX_TASKS)
        FG_TRY(fg_thread_pool_wait(pool, pool->submitted - MAX_TASKS + 1, error));
    pthread_mutex_lock(&pool->lock);
    bool all_are_busy = pool->submitted - pool->ended >= (uint64_t)pool->worker_count;
    fg_status status =
        all_are_busy && pool->worker_count < pool->max_workers ? add_worker(pool, error) : FG_OK;
    if (status == FG_OK) {
        pool_entry *entry = &pool->entries[pool->submitted++ % MAX_TASKS];
        *entry = (pool_entry){task.encode ? TASK_TO_ENCODE : TASK_TO_APPEND, queue, queue->submitted++, NULL,
                              task};
        if (can_run(pool, entry))
            pthread_cond_signal(&pool->wakes_worker);
    }
    pthread_mutex_unlock(&pool->lock);
    return status;
}

uint64_t fg_thread_pool_submitted(const fg_thread_pool *pool) {
    return pool->submitted;
}

fg_status fg_thread_pool_wait(fg_thread_pool *pool, uint64_t task_count, fg_error *error) {
    pthread_mutex_lock(&pool->lock);
    pool->awaited = task_count;
    while (!wait_is_over(pool))
        pthread_cond_wait(&pool->wakes_submitter, &pool->lock);
    pool->awaited = UINT64_MAX;
    fg_status status = pool->status;
    if (status != FG_OK)
        *error = pool->error;
    pthread_mutex_unlock(&pool->lock);
    return status;
}

fg_status fg_thread_pool_wait_for_all(fg_thread_pool *pool, fg_error *error) {
    return fg_thread_pool_wait(pool, pool->submitted, error);
}

void fg_thread_pool_close(fg_thread_pool *pool) {
    if (!pool)
        return;
    pthread_mutex_lock(&pool->lock);
    pool->closing = true;
    pthread_cond_broadcast(&pool->wakes_worker);
    pthread_mutex_unlock(&pool->lock);
    for (int i = 0; i < pool->worker_count; i++)
        pthread_join(pool->workers[i],
                     NULL); /* cannot fail on a thread that was started and not yet joined */
    for (int i = 0; i < pool->buffer_count; i++)
        fg_task_buffers_free(&pool->buffers[i]);
    free(pool->workers);
    free(pool->buffers);
    free(pool->free_buffers);
    free(pool);
}
