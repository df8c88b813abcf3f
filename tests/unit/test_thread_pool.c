/* The thread pool: queues keep their order, buffers reach the right step, a wait covers what it names, and a
 * failure leaves nothing running. */
#include "check.h"
#include "output/thread_pool.h"

#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

enum {
    TASKS = 3000,
    MAX_QUEUES = 32,
};

typedef struct {
    size_t failing;
    size_t queues[TASKS], turns[TASKS]; /* each task's queue, and how many come before it there */
    size_t reached[MAX_QUEUES]; /* not atomic, so that ThreadSanitizer sees two tasks of a queue at once */
    bool ended[TASKS];
    atomic_int running;
} trial;

static fg_status encode(const fg_task *task, fg_task_buffers *buffers, fg_error *error) {
    trial *test = task->context;
    test->running++;
    buffers->sum.bytes = task->index;
    if (task->index % 70 == 0)
        usleep(200);
    test->running--;
    return task->index == test->failing ? FG_FAIL(error, FG_BAD_INPUT, "broken") : FG_OK;
}

static fg_status append(const fg_task *task, fg_task_buffers *buffers, fg_error *error) {
    trial *test = task->context;
    size_t number = task->index;
    test->running++;
    if (number % 50 == 0)
        usleep(200);
    CHECK(task->encode ? buffers->sum.bytes == number : !buffers, "task %zu has its own buffers", number);
    CHECK(test->reached[test->queues[number]]++ == test->turns[number], "task %zu is in turn", number);
    test->ended[number] = true;
    test->running--;
    return number == test->failing ? FG_FAIL(error, FG_BAD_INPUT, "broken") : FG_OK;
}

static void run(int threads, size_t queue_count, size_t failing) {
    static trial test;
    test = (trial){.failing = failing};
    size_t lengths[MAX_QUEUES] = {0};
    for (size_t i = 0; i < TASKS; i++) {
        test.queues[i] = random_below(queue_count);
        test.turns[i] = lengths[test.queues[i]]++;
    }
    fg_error error;
    fg_thread_pool *pool = NULL;
    CHECK(fg_thread_pool_open(threads, &pool, &error) == FG_OK, "%s", error.message);
    fg_task_queue queues[MAX_QUEUES];
    for (size_t i = 0; i < MAX_QUEUES; i++)
        queues[i] = (fg_task_queue){.pool = pool};
    fg_status status = FG_OK;
    for (size_t submitted = 0, awaited = 0; awaited < TASKS && status == FG_OK;) {
        for (size_t more = random_below(TASKS / 2); more > 0 && submitted < TASKS && status == FG_OK;
             more--) {
            fg_task task = {random_below(3) ? encode : NULL, append, &test, .index = submitted};
            status = fg_task_submit(&queues[test.queues[submitted++]], task, &error);
        }
        awaited += random_below(submitted - awaited + 1);
        if (status == FG_OK)
            status = fg_thread_pool_wait(pool, awaited, &error);
        CHECK(status != FG_OK || !memchr(test.ended, false, awaited), "the first %zu have ended", awaited);
    }
    CHECK(status == (failing < TASKS ? FG_BAD_INPUT : FG_OK) && test.running == 0, "nothing runs");
    if (failing < TASKS)
        CHECK(strcmp(error.message, "broken") == 0 &&
                  test.reached[test.queues[failing]] <= test.turns[failing] + 1,
              "the failure ends its queue");
    fg_thread_pool_close(pool);
}

int main(void) {
    for (int threads = 1; threads <= 7; threads += 3)
        for (size_t queues = 1; queues <= MAX_QUEUES; queues *= 5) {
            run(threads, queues, TASKS);
            run(threads, queues, random_below(TASKS));
        }
    return 0;
}
