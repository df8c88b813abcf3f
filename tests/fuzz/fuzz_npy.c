/* npy files, as latents and labels. Inputs that would be read as text are left to that target. */
#include "fuzz.h"

#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (size >= 6 && memcmp(data, "\x93NUMPY", 6) == 0)
        fuzz_tables(fuzz_file(data, size));
    return 0;
}
