/* What the formats with a PNG or JPEG for each image have in common. */
#ifndef FG_OUTPUT_FORMATS_IMAGE_FILES_H
#define FG_OUTPUT_FORMATS_IMAGE_FILES_H

#include "output/sink.h"

/* Files that must shrink more than this to fit on the disk are refused. */
double fg_best_compression(fg_encoding_kind kind);

/* Refuses images that cannot be encoded or named. Each takes `overhead_bytes` besides its file, and up to
 * `padding_bytes` more. */
fg_status fg_image_files_measure(const fg_output_config *config, uint64_t count, double overhead_bytes,
                                 double padding_bytes, fg_size_estimate *size, fg_error *error);

/* One of the images in the run's encoding. It is valid until the next call with these buffers. */
static inline fg_status fg_image_files_get(const fg_sink *sink, const fg_images *images, size_t index,
                                           fg_task_buffers *buffers, fg_image_file *file, fg_error *error) {
    return fg_images_file(sink->config, sink->config->options.encoding, *images, index, &buffers->work, file,
                          error);
}

#endif
