/* The devices of all ranks, for --verbose, `inspect` and the closing summary. */
#ifndef FG_CLI_ROSTER_H
#define FG_CLI_ROSTER_H

#include "base/json.h"
#include "cluster/node.h"
#include "runtime/engine.h"

typedef struct {
    int rank, threads;
    char host[64], label[16];
    bool is_gpu;
    fg_device_info info;
    size_t batch;
    uint64_t images;
    double busy_seconds, download_seconds;
} fg_roster_entry;

typedef struct {
    int count;
    fg_roster_entry *entries; /* NULL but on rank 0, which frees them */
} fg_roster;

/* Every rank calls it, once its engine has reserved. */
fg_roster fg_roster_collect(const fg_share *share, fg_engine *engine);

/* A line for each device. */
void fg_roster_print(const fg_roster *roster, FILE *stream);

/* The member "devices". `with_work` adds what each one did. */
void fg_roster_write(const fg_roster *roster, bool with_work, fg_json *json);

#endif
