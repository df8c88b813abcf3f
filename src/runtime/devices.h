/* Lists of devices. */
#ifndef FG_RUNTIME_DEVICES_H
#define FG_RUNTIME_DEVICES_H

#include "backend/backend.h"
#include "backend/host_calls.h"

enum {
    FG_MAX_DEVICES = 64, /* of one process */
};

typedef struct {
    const fg_backend *backend;
    int ordinal;
    const fg_host_calls *host; /* NULL: it needs none */
} fg_device_id;

typedef struct {
    int count;
    fg_device_id ids[FG_MAX_DEVICES];
} fg_device_list;

fg_device_id fg_gpu(int ordinal);

static inline bool fg_is_cpu(fg_device_id id) {
    return id.backend == &fg_cpu_backend;
}

/* Whether the device is reached through a driver, which pins the memory that it copies to and spins while it
 * waits. */
static inline bool fg_has_driver(fg_device_id id) {
    return id.host != NULL;
}

/* Reads a list such as "0,1" or "cpu,cpu" and checks that its GPUs exist. "auto" gives every GPU or, if
 * there is none, the CPU; `error` then says why there is none. */
fg_status fg_devices_parse(const char *text, fg_device_list *list, fg_error *error);

/* "cpu" or "gpu 1". */
void fg_device_label(fg_device_id id, char *text, size_t size);

#endif
