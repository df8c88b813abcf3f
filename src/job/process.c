#include "job/process.h"

#include "base/threads.h"

#include <errno.h>
#include <fcntl.h>
#include <omp.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static atomic_bool ending;

static void replace_status(int status, void *unused) {
    (void)unused;
    if (ending || status != EXIT_FAILURE)
        return;
    fputs("facegen: a library ended the program; if it could not start a thread, use fewer, or raise the "
          "limits "
          "on memory and processes\n",
          stderr);
    _exit(FG_FAILURE);
}

fg_status fg_process_begin(fg_error *error) {
    fg_thread_unpin();
    /* Reading a large model would otherwise start this thread's team, and leave it pinned. */
    if (omp_get_proc_bind() != omp_proc_bind_false)
        FG_TRY(fg_thread_start_team(omp_get_max_threads(), error));
    /* Each is opened the wrong way round, so that using it fails as it would have while it was closed. */
    for (int descriptor = STDIN_FILENO; descriptor <= STDERR_FILENO; descriptor++)
        if (fcntl(descriptor, F_GETFD) < 0 &&
            open("/dev/null", descriptor == STDIN_FILENO ? O_WRONLY : O_RDONLY) < 0)
            return FG_FAIL(error, FG_FAILURE, "/dev/null: %s", strerror(errno));
    return on_exit(replace_status, NULL) == 0 ? FG_OK : FG_FAIL(error, FG_FAILURE, "out of memory");
}

void fg_process_end(void) {
    ending = true;
}
