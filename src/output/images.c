#include "output/images.h"

#include "codecs/codec.h"

fg_images fg_images_of_chunk(const fg_output_config *config, const fg_chunk *chunk) {
    fg_images images = {.position = chunk->step,
                        .count = chunk->count,
                        .data = chunk->encoded ? fg_encoded_batch_pixels(chunk->encoded) : chunk->images,
                        .labels = config->options.class_count > 0 ? chunk->labels : NULL,
                        .latents = config->needs.latents ? chunk->latents : NULL};
    if (chunk->encoded && !images.data) {
        images.data = (const uint8_t *)chunk->encoded;
        images.files = chunk->encoded->files;
    }
    return images;
}

fg_images fg_images_part(const fg_output_config *config, fg_images images, size_t first, size_t count) {
    images.position += first;
    images.count = FG_MIN(count, images.count - first);
    if (images.files)
        images.files += first;
    else
        images.data += first * fg_output_arriving_bytes(config);
    if (images.labels)
        images.labels += first;
    if (images.latents)
        images.latents += first * (size_t)config->options.row_size;
    return images;
}

bool fg_images_need_conversion(const fg_output_config *config, fg_dtype dtype) {
    return dtype != config->needs.dtype || config->image.channels != config->options.image.channels;
}

static void copy_values(const fg_output_config *config, const uint8_t *from, size_t count, fg_dtype dtype,
                        uint8_t *to) {
    if (dtype == config->needs.dtype) {
        memcpy(to, from, count * fg_dtype_bytes(dtype));
        return;
    }
    fg_quantizer quantizer = config->options.quantizer;
#pragma omp simd
    for (size_t i = 0; i < count; i++)
        to[i] = fg_quantize(quantizer, ((const float *)from)[i]);
}

/* In place, and so from the last value to the first. */
static inline void repeat_three_times(uint8_t *values, size_t count, size_t value_bytes) {
    for (size_t i = count; i-- > 0;)
        for (size_t copy = 0; copy < 3; copy++)
            memmove(values + (3 * i + copy) * value_bytes, values + i * value_bytes, value_bytes);
}

void fg_images_convert(const fg_output_config *config, fg_images images, size_t first, size_t count,
                       fg_dtype dtype, void *to) {
    size_t channels = (size_t)config->options.image.channels;
    copy_values(config, images.data + first * channels * fg_dtype_bytes(config->needs.dtype),
                count * channels, dtype, to);
    if ((size_t)config->image.channels == channels)
        return;
    if (dtype == FG_DTYPE_UINT8)
        repeat_three_times(to, count, 1);
    else
        repeat_three_times(to, count, sizeof(float));
}

fg_status fg_images_file(const fg_output_config *config, fg_encoding encoding, fg_images images, size_t index,
                         fg_buffer *work, fg_image_file *file, fg_error *error) {
    if (images.files) {
        *file = (fg_image_file){images.data + images.files[index].offset, images.files[index].bytes};
        return FG_OK;
    }
    FG_TRY(fg_buffer_reserve(work, fg_encoding_buffer_bytes(encoding, config->image), error));
    file->data = work->data;
    return fg_encode_image(encoding, config->image, images.data + index * fg_shape_size(config->image),
                           work->data, &file->size, error);
}
