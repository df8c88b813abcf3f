/* A folder with a file for each image. Its checksum is that of its files in the order of the images. */
#include "output/formats/image_files.h"

enum {
    DISK_BLOCK = 4096,
};

static fg_status measure(const fg_output_config *config, uint64_t count, fg_size_estimate *size,
                         fg_error *error) {
    return fg_image_files_measure(config, count, 0, DISK_BLOCK, size, error);
}

static void describe(const fg_output_options *options, fg_settings *settings) {
    if (options->class_folders)
        fg_settings_add(settings, "class-folders", "yes");
}

static fg_status save_files(const fg_sink *sink, const fg_images *images, fg_task_buffers *buffers,
                            fg_error *error) {
    for (size_t i = 0; i < images->count; i++) {
        char name[FG_IMAGE_NAME_BYTES];
        fg_output_image_path(sink->config, images->position + i, images->labels ? images->labels[i] : 0,
                             name);
        fg_image_file file;
        FG_TRY(fg_image_files_get(sink, images, i, buffers, &file, error));
        FG_TRY(fg_atomic_folder_write(&sink->folder, name, file.data, file.size, error));
        buffers->sum = fg_checksum_add(buffers->sum, file.data, file.size);
    }
    return FG_OK;
}

const fg_format fg_folder_format = {.ending = "/",
                                    .traits = FG_FORMAT_IS_FOLDER | FG_FORMAT_HAS_FILES,
                                    .measure = measure,
                                    .describe = describe,
                                    .encode = save_files};
