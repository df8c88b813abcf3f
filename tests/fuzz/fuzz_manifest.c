/* The manifest that --resume reads. */
#include "fuzz.h"
#include "output/manifest.h"

#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    fg_manifest manifest;
    fg_error error = {""};
    fuzz_accepted(fg_manifest_read(fuzz_file(data, size), &manifest, &error), &error);
    free(manifest.shards);
    return 0;
}
