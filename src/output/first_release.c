#include "output/first_release.h"

#include "base/allocate.h"
#include "codecs/codec.h"
#include "codecs/jpeg.h"
#include "output/shard_reader.h"

#include <inttypes.h>

/* The sample takes a few seconds on a CPU. Its images are made in blocks. */
static const double max_sample_flops = 2e11;

enum {
    MAX_SAMPLE_IMAGES = 16384,
    MAX_SAMPLE_VALUES = 1 << 25,
    MAX_BLOCK_IMAGES = 64,
    MIN_SAMPLE_BLOCKS = 8,
};

typedef struct {
    const fg_resume *resume;
    float tolerance;
    size_t block_images;
    uint64_t stride, block_count; /* every block whose number is a multiple of the stride is in the sample */
    bool *has_class;              /* for each class: one of its images has been compared */
    int missing_classes;
    int32_t labels[MAX_BLOCK_IMAGES];

    float *made;      /* one block */
    float *stored;    /* one image, as floats or as bytes */
    uint8_t *encoded; /* for JPEGs: one image's bytes, and then room to encode them */
    double jpeg_difference;
    uint64_t compared;
} comparison;

/* The value that `made` gives for the stored value at `index`: with --rgb, each stands three times. */
static float made_value(const fg_output_config *config, const float *made, size_t index) {
    return made[index / (size_t)(config->image.channels / config->options.image.channels)];
}

static bool images_agree(const comparison *work, const float *made) {
    const fg_output_config *config = work->resume->config;
    fg_quantizer quantizer = config->options.quantizer;
    bool floats = fg_format_dtype(work->resume->target->format, &config->options) == FG_DTYPE_FLOAT32,
         agree = true;
    const uint8_t *bytes = (const uint8_t *)work->stored;
    for (size_t i = 0; i < fg_shape_size(config->image); i++) {
        float value = made_value(config, made, i);
        float margin = work->tolerance * FG_MAX(127.5f / quantizer.scale, fabsf(value));
        agree &= floats ? fabsf(work->stored[i] - value) <= margin
                        : bytes[i] >= fg_quantize(quantizer, value - margin) &&
                              bytes[i] <= fg_quantize(quantizer, value + margin);
    }
    return agree;
}

/* One byte that rounds differently can change a whole block of a JPEG, so JPEGs are judged by their mean. */
static fg_status add_jpeg_difference(comparison *work, const float *made, fg_error *error) {
    const fg_output_config *config = work->resume->config;
    size_t size = fg_shape_size(config->image), file_bytes;
    uint8_t *pixels = work->encoded, *file = pixels + FG_ROUND_UP(size, sizeof(max_align_t));
    for (size_t i = 0; i < size; i++)
        pixels[i] = fg_quantize(config->options.quantizer, made_value(config, made, i));
    FG_TRY(fg_encode_image(config->options.encoding, config->image, pixels, file, &file_bytes, error));
    FG_TRY(fg_jpeg_decode(file, file_bytes, config->image, pixels, error));
    for (size_t i = 0; i < size; i++)
        work->jpeg_difference += abs(pixels[i] - ((const uint8_t *)work->stored)[i]) / (double)size;
    return FG_OK;
}

static fg_status refuse(const fg_resume *resume, const char *subject, fg_error *error) {
    if (resume->earlier != FG_MANIFEST_OF_VERSION_1)
        return FG_FAIL(error, FG_BAD_INPUT,
                       "%s: release " FG_FIRST_RELEASE
                       " gave this model other values, and its result has since been "
                       "corrected (run without --resume to make every shard again)",
                       subject);
    return FG_FAIL(
        error, FG_BAD_INPUT,
        "%s: either the earlier run had another model, or release " FG_FIRST_RELEASE " computed this one "
        "wrongly and its result has since been corrected, as for Clip of small values and nearest Resize "
        "(give the earlier model, or delete the shards and their manifest to make them all again)",
        subject);
}

/* Those images of a block that are to be compared, counted from the block's first. */
static fg_status choose_images(comparison *work, fg_range block, fg_range *chosen, fg_error *error) {
    const fg_output_owner *owner = work->resume->owner;
    bool is_sampled = work->block_count++ % work->stride == 0;
    *chosen = (fg_range){0, is_sampled ? block.count : 0};
    bool needs_labels =
        work->resume->config->options.class_count > 0 && (is_sampled || work->missing_classes > 0);
    for (uint64_t i = 0; needs_labels && i < block.count; i++) {
        FG_TRY(owner->find_label(owner->context, block.first + i, &work->labels[i], error));
        if (work->has_class[work->labels[i]])
            continue;
        work->has_class[work->labels[i]] = true;
        work->missing_classes--;
        chosen->first = chosen->count ? chosen->first : i;
        chosen->count = FG_MAX(chosen->count, i + 1 - chosen->first);
    }
    return FG_OK;
}

static fg_status compare_block(comparison *work, fg_shard_reader *shard, fg_range block, fg_error *error) {
    const fg_output_owner *owner = work->resume->owner;
    fg_range chosen;
    FG_TRY(choose_images(work, block, &chosen, error));
    if (chosen.count)
        FG_TRY(owner->make_images(owner->context, block.first + chosen.first, (size_t)chosen.count,
                                  work->made, error));
    for (uint64_t i = 0; i < chosen.count; i++, work->compared++) {
        uint64_t position = block.first + chosen.first + i;
        const float *made = work->made + i * fg_shape_size(shard->config->options.image);
        FG_TRY(fg_shard_reader_read(shard, position - shard->positions.first, work->labels[chosen.first + i],
                                    work->stored, error));
        if (work->encoded) {
            FG_TRY(add_jpeg_difference(work, made, error));
        } else if (!images_agree(work, made)) {
            fg_error subject;
            fg_error_set(&subject, "%s: image %" PRIu64 " differs from this run's", shard->path, position);
            return refuse(work->resume, subject.message, error);
        }
    }
    return FG_OK;
}

static fg_status compare_shard(comparison *work, uint64_t number, fg_error *error) {
    const fg_resume *resume = work->resume;
    char path[PATH_MAX];
    fg_target_path(resume->target, number, path);
    const char *hidden = resume->hidden_paths[number];
    fg_shard_reader shard = {resume->config, resume->target->format, hidden ? hidden : path,
                             .positions = fg_shard_plan_range(resume->plan, number)};
    uint64_t count = fg_shard_reader_count(&shard);
    fg_status status = FG_OK;
    for (uint64_t done = 0; done < count && status == FG_OK; done += work->block_images)
        status = compare_block(
            work, &shard, (fg_range){shard.positions.first + done, FG_MIN(work->block_images, count - done)},
            error);
    fg_shard_reader_close(&shard);
    return status;
}

/* As a share of half the range: both runs' rounding, with room to spare. Only a GPU has half precision. */
static float tolerance_for(const fg_settings *settings) {
    bool half_precision = fg_settings_has(settings, "precision", "fast");
    return half_precision && !fg_settings_has(settings, "device", "cpu") ? 3e-2f : 1e-3f;
}

static void choose_sample(comparison *work) {
    const fg_resume *resume = work->resume;
    uint64_t finished = 0,
             budget = FG_MIN(MAX_SAMPLE_IMAGES,
                             FG_CEIL_DIV(MAX_SAMPLE_VALUES, fg_shape_size(resume->config->image)));
    budget = (uint64_t)FG_MIN((double)budget, ceil(max_sample_flops / FG_MAX(resume->owner->image_flops, 1)));
    for (uint64_t shard = 0; shard < resume->manifest->shard_count; shard++)
        finished +=
            resume->manifest->shards[shard].bytes ? fg_shard_plan_range(resume->plan, shard).count : 0;
    work->block_images = (size_t)FG_MIN(MAX_BLOCK_IMAGES, FG_CEIL_DIV(budget, MIN_SAMPLE_BLOCKS));
    work->stride = FG_MAX(1, FG_CEIL_DIV(finished, budget));
}

static fg_status compare_shards(comparison *work, fg_error *error) {
    static const char what[] = "comparing the earlier images";
    const fg_resume *resume = work->resume;
    const fg_output_config *config = resume->config;
    size_t size = fg_shape_size(config->image);
    FG_TRY(FG_ALLOCATE(work->has_class, work->missing_classes, what, error));
    FG_TRY(FG_ALLOCATE(work->made, work->block_images * size, what, error));
    FG_TRY(FG_ALLOCATE(work->stored, size, what, error));
    if (fg_target_is(resume->target, FG_FORMAT_HAS_FILES) &&
        config->options.encoding.kind == FG_ENCODING_JPEG)
        FG_TRY(FG_ALLOCATE(work->encoded,
                           size + sizeof(max_align_t) +
                               fg_encoding_buffer_bytes(config->options.encoding, config->image),
                           what, error));
    for (uint64_t shard = 0; shard < resume->manifest->shard_count; shard++)
        if (resume->manifest->shards[shard].bytes)
            FG_TRY(compare_shard(work, shard, error));
    if (work->jpeg_difference <= (1 + 255.0 * work->tolerance) * (double)work->compared)
        return FG_OK;
    fg_error subject;
    fg_error_set(&subject, "%s: the finished images differ from this run's", resume->target->name);
    return refuse(resume, subject.message, error);
}

fg_status fg_first_release_compare(const fg_resume *resume, fg_error *error) {
    const fg_output_options *options = &resume->config->options;
    comparison work = {resume, tolerance_for(&resume->manifest->settings),
                       .missing_classes = options->class_count};
    choose_sample(&work);
    fg_status status = compare_shards(&work, error);
    if (status == FG_OK && options->resume && work.compared)
        options->note("%s: keeping the shards of release " FG_FIRST_RELEASE ": %" PRIu64
                      " of their images were made "
                      "again and agree, though new shards may round their last digits differently",
                      resume->target->name, work.compared);
    free(work.has_class);
    free(work.made);
    free(work.stored);
    free(work.encoded);
    return status;
}
