/* The results that `facegen compare` reads. */
#include "cli/compare_reader.h"
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    fg_result result;
    fg_error error = {""};
    fg_status status = fg_result_open(fuzz_file(data, size), &result, &error);
    while (fuzz_accepted(status, &error) && result.images_read < result.image_count)
        status = fg_result_next(&result, &error);
    fg_result_close(&result);
    return 0;
}
