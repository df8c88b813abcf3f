/* Latents and labels as text. */
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    fuzz_tables(fuzz_file(data, size));
    return 0;
}
