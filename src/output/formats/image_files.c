#include "output/formats/image_files.h"

#include "codecs/codec.h"

#include <inttypes.h>

double fg_best_compression(fg_encoding_kind kind) {
    return kind == FG_ENCODING_JPEG ? 200 : 8;
}

fg_status fg_image_files_measure(const fg_output_config *config, uint64_t count, double overhead_bytes,
                                 double padding_bytes, fg_size_estimate *size, fg_error *error) {
    fg_encoding encoding = config->options.encoding;
    double pixels = (double)fg_shape_size(config->image);
    double likely = encoding.kind == FG_ENCODING_JPEG ? pixels / 3 : pixels;
    *size = (fg_size_estimate){(double)count * (overhead_bytes + pixels / fg_best_compression(encoding.kind)),
                               (double)count * (overhead_bytes + likely + padding_bytes)};
    FG_TRY(fg_encoding_check(encoding, config->image, error));
    bool repeated;
    uint64_t number;
    FG_TRY(fg_selection_find_repeat(&config->numbers, &repeated, &number, error));
    if (!repeated)
        return FG_OK;
    return FG_FAIL(error, FG_BAD_INPUT,
                   "the list holds %" PRIu64
                   " twice, but each image needs a name of its own (use .npy or .png)",
                   number);
}
