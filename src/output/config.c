#include "output/config.h"

#include "codecs/codec.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
    MIN_NAME_DIGITS = 9, /* one width for all runs below a billion, so that their names sort together */
};

const char *fg_output_latents_file(const fg_output_options *options) {
    const char *name = options->save_latents;
    return name && options->shard_size && fg_output_is_pattern(name) ? NULL : name;
}

static fg_status parse_targets(const fg_output_options *options, fg_output_config *config, fg_error *error) {
    fg_output_needs *needs = &config->needs;
    bool any = options->names.count > 0, sharded = any && options->shard_size;
    bool latents_in_shards = sharded && options->save_latents && !fg_output_latents_file(options);
    *needs = (fg_output_needs){.dtype = any ? FG_DTYPE_UINT8 : options->dtype,
                               .takes_encoded = any && !options->rgb,
                               .latents = options->with_latents || latents_in_shards,
                               .records_settings = sharded};
    for (int i = 0; i < options->names.count; i++) {
        const char *name = options->names.words[i];
        const fg_format *format;
        FG_TRY(fg_format_find(name, options->endings[i], options->default_ending, &format, error));
        FG_TRY(fg_target_parse(name, format, sharded, &config->targets[i], error));
        needs->records_settings |= (format->traits & FG_FORMAT_IS_FOLDER) != 0;
        needs->traits[i] = format->traits;
        needs->endings[i] = format->ending;
        needs->takes_encoded &= (format->traits & FG_FORMAT_HAS_FILES) != 0;
        if (fg_format_dtype(format, options) == FG_DTYPE_FLOAT32)
            needs->dtype = FG_DTYPE_FLOAT32;
        else
            needs->quantizes = true;
        needs->uses_default_ending |=
            options->default_ending && strcmp(format->ending, options->default_ending) == 0;
    }
    config->target_count = (size_t)options->names.count;
    if (!latents_in_shards)
        return FG_OK;
    return fg_target_parse(options->save_latents, &fg_latents_format, true,
                           &config->targets[config->target_count++], error);
}

fg_status fg_output_check(const fg_output_options *options, fg_output_needs *needs, fg_error *error) {
    fg_output_config config;
    FG_TRY(parse_targets(options, &config, error));
    *needs = config.needs;
    return FG_OK;
}

static int count_digits(uint64_t number) {
    int digits = 1;
    while (number /= 10)
        digits++;
    return digits;
}

int fg_output_name_digits(uint64_t largest_number) {
    return FG_MAX(MIN_NAME_DIGITS, count_digits(largest_number));
}

/* An image is named by its index. Where a latent gives several images, they are counted instead. */
static fg_status choose_numbers(fg_output_config *config, fg_error *error) {
    const fg_output_options *options = &config->options;
    fg_range range = {options->first, options->image_count};
    if (options->images_per_latent &&
        __builtin_mul_overflow(options->first, options->images_per_latent, &range.first))
        range.first = FG_MAX_INDEX;
    FG_TRY(fg_selection_make(options->images_per_latent ? NULL : options->indices, range, &config->numbers,
                             error));
    config->name_digits = fg_output_name_digits(config->numbers.largest);
    config->class_digits = count_digits((uint64_t)FG_MAX(options->class_count - 1, 0));
    return FG_OK;
}

fg_status fg_output_config_make(const fg_output_options *options, fg_output_config *config, fg_error *error) {
    *config = (fg_output_config){.options = *options, .image = options->image};
    config->options.shard_size = options->names.count ? options->shard_size : 0;
    if (options->rgb && options->image.channels == 1)
        config->image.channels = 3;
    FG_TRY(parse_targets(options, config, error));
    FG_TRY(fg_class_names_choose(options, &config->classes, error));
    return choose_numbers(config, error);
}

void fg_output_config_free(fg_output_config *config) {
    fg_selection_free(&config->numbers);
    free(config->classes.names);
}

/* snprintf would take a tenth of the time that a tar spends on an image that is already encoded. */
static char *put_digits(char *to, uint64_t number, int digits) {
    for (int i = digits; i-- > 0; number /= 10)
        to[i] = (char)('0' + number % 10);
    return to + digits;
}

char *fg_output_image_name(const fg_output_config *config, uint64_t position, const char *ending,
                           char *name) {
    uint64_t number = fg_selection_at(&config->numbers, position).first;
    if (config->options.input_names)
        return stpcpy(stpcpy(name, config->options.input_names->stems[number]), ending);
    return stpcpy(put_digits(name, number, config->name_digits), ending);
}

/* The number comes first, so that folders sort in the order of the classes. */
static char *put_class_folder(const fg_output_config *config, int32_t label, char *to) {
    to = put_digits(to, (uint64_t)label, config->class_digits);
    if (config->classes.names) {
        *to++ = '-';
        for (const char *from = config->classes.names[label]; *from; from++)
            *to++ = (char)(*from == '/' ? '_' : *from);
    }
    return stpcpy(to, "/");
}

void fg_output_image_path(const fg_output_config *config, uint64_t position, int32_t label,
                          char path[FG_IMAGE_NAME_BYTES]) {
    if (config->options.class_folders)
        path = put_class_folder(config, label, path);
    fg_output_image_name(config, position, fg_encoding_ending(config->options.encoding), path);
}

static void describe_pixels(const fg_output_config *config, fg_dtype dtype, fg_settings *settings) {
    fg_shape image = config->image;
    fg_settings_add(settings, "image-shape", "%d,%d,%d", image.height, image.width, image.channels);
    fg_settings_add(settings, "dtype", dtype == FG_DTYPE_UINT8 ? "uint8" : "float32");
    if (dtype != FG_DTYPE_UINT8)
        return;
    fg_quantizer quantizer = config->options.quantizer;
    bool rounds = quantizer.after != 0;
    double low = rounds ? (0.5 - quantizer.after) / quantizer.scale : 0.0 - quantizer.before;
    fg_settings_add(settings, "quantize", rounds ? "round" : "truncate");
    fg_settings_add(settings, "range", "%.6g,%.6g", low, low + 255.0 / quantizer.scale);
}

/* An option that version 1 of the manifest did not know is left out while it has its default. */
void fg_output_describe(const fg_output_config *config, const fg_target *target, fg_settings *settings) {
    const fg_output_options *options = &config->options;
    fg_settings_add(settings, "shard-size", "%" PRIu64, options->shard_size);
    if (target->format->content != FG_HOLDS_NO_PIXELS)
        describe_pixels(config, fg_format_dtype(target->format, options), settings);
    bool has_jpegs = fg_target_is(target, FG_FORMAT_HAS_FILES) && options->encoding.kind == FG_ENCODING_JPEG;
    if (has_jpegs)
        fg_settings_add(settings, "encoding", "jpeg");
    if (has_jpegs || fg_target_is(target, FG_FORMAT_IS_JPEG))
        fg_settings_add(settings, "quality", "%d", options->encoding.quality);
    if (config->classes.names && fg_target_is(target, FG_FORMAT_HAS_FILES) &&
        (options->class_folders || !fg_target_is(target, FG_FORMAT_IS_FOLDER)))
        fg_settings_add(settings, "class-names", "crc32 %08" PRIx32, config->classes.crc);
    if (target->format->describe)
        target->format->describe(options, settings);
}
