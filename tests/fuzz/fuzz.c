#include "fuzz.h"

#include <assert.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static char file_path[64];

const char *fuzz_file(const uint8_t *data, size_t size) {
    static int descriptor = -1;
    if (descriptor < 0) {
        descriptor = memfd_create("fuzz", 0);
        snprintf(file_path, sizeof file_path, "/proc/self/fd/%d", descriptor);
    }
    if (ftruncate(descriptor, (off_t)size) != 0 || fg_write_at(descriptor, 0, data, size) != 0)
        abort();
    return file_path;
}

bool fuzz_accepted(fg_status status, const fg_error *error) {
    const char *named = strstr(error->message, file_path);
    if (status != FG_OK &&
        (status != FG_BAD_INPUT || !named || strncmp(named + strlen(file_path), ": line 0", 8) == 0)) {
        fprintf(stderr, "status %d: %s\n", status, error->message);
        abort();
    }
    return status == FG_OK;
}

/* What opens must be readable to its last row. */
static void read_table(const char *path, fg_table_kind kind, size_t width) {
    fg_table_spec spec = {.kind = kind, .width = width, .name = kind == FG_TABLE_INPUT ? "a" : NULL};
    fg_table table;
    fg_error error = {""};
    if (fuzz_accepted(fg_table_open(path, &spec, &table, &error), &error)) {
        float row[6];
        assert(table.row_count > 0 && table.sum.bytes == table.row_count * width * sizeof(float));
        fg_status status = fg_table_read(&table, table.row_count - 1, 1, row, &error);
        assert(status == FG_OK && isfinite(row[width - 1]));
    }
    fg_table_close(&table);
}

void fuzz_tables(const char *path) {
    read_table(path, FG_TABLE_LATENTS, 1);
    read_table(path, FG_TABLE_LATENTS, 4);
    read_table(path, FG_TABLE_LATENTS, 6);
    read_table(path, FG_TABLE_LABELS, 1);
    read_table(path, FG_TABLE_INPUT, 1);
    read_table(path, FG_TABLE_INPUT, 2);
}
