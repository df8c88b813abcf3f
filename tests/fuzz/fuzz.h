/* What the libFuzzer targets share. `make fuzz` runs them. */
#ifndef FG_TESTS_FUZZ_H
#define FG_TESTS_FUZZ_H

#include "base/error.h"
#include "input/table.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* The path of a file that holds the data until the next call. */
const char *fuzz_file(const uint8_t *data, size_t size);

/* Aborts unless the status is FG_OK, or FG_BAD_INPUT with a message that names the file. */
bool fuzz_accepted(fg_status status, const fg_error *error);

/* Reads the file as latents of a few widths and as labels. */
void fuzz_tables(const char *path);

#endif
