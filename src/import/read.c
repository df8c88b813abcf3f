/* Tells a model file's format by its content, and names the files that people pass by mistake. */
#include "import/read.h"

#include "base/crc32.h"
#include "base/files.h"
#include "import/course.h"
#include "import/onnx/onnx.h"

#include <string.h>

/* Protocol buffers end at 2 GiB, and a larger model keeps its weights in external data, which has no limit.
 */
static const uint64_t max_file_bytes = 4ULL << 30;

static bool holds(fg_bytes file, size_t offset, const char *magic) {
    return file.size >= offset + strlen(magic) && memcmp(file.data + offset, magic, strlen(magic)) == 0;
}

static bool is_text(fg_bytes file) {
    if (holds(file, 0, "\xef\xbb\xbf") || holds(file, 0, "\xff\xfe"))
        return true;
    for (size_t i = 0; i < FG_MIN(file.size, 256); i++)
        if (file.data[i] > '~' || (file.data[i] < ' ' && (file.data[i] < '\t' || file.data[i] > '\r')))
            return false;
    return true;
}

static const char *checkpoint_kind(fg_bytes file) {
    if (holds(file, 0, "PK\3\4"))
        return "a ZIP archive, as PyTorch and Keras checkpoints are";
    if (holds(file, 0, "\x80\2") || holds(file, 0, "\x80\3") || holds(file, 0, "\x80\4") ||
        holds(file, 0, "\x80\5"))
        return "a Python pickle, as older PyTorch checkpoints are";
    return holds(file, 0, "\x89HDF") ? "a Keras HDF5 file" : NULL;
}

static fg_status refuse(fg_bytes file, fg_error *error) {
    static const char expected[] = "expected a course network or an ONNX model";
    if (file.size == 0)
        return FG_FAIL(error, FG_BAD_INPUT, "the file is empty (%s)", expected);
    if (holds(file, 8, "{\""))
        return FG_FAIL(error, FG_BAD_INPUT,
                       "this is a safetensors file, which holds only weights (%s); if diffusers saved it, "
                       "name its folder, and otherwise export it to ONNX as docs/your-model.md shows",
                       expected);
    if (checkpoint_kind(file))
        return FG_FAIL(error, FG_BAD_INPUT, "this is %s (%s); export it to ONNX as docs/your-model.md shows",
                       checkpoint_kind(file), expected);
    if (is_text(file) || holds(file, 0, "\x93NUMPY"))
        return FG_FAIL(error, FG_BAD_INPUT, "this is %s, as latents are (%s); are the arguments swapped?",
                       is_text(file) ? "text" : "a NumPy array", expected);
    return FG_FAIL(error, FG_BAD_INPUT, "%zu bytes%s (expected the %d of a course network, or an ONNX model)",
                   file.size, file.size < FG_COURSE_BYTES ? ", perhaps truncated" : "", FG_COURSE_BYTES);
}

static fg_status read_content(fg_bytes file, const char *path, const fg_model_options *options, fg_role *role,
                              fg_model *model, fg_error *error) {
    if (options->wants_fingerprint) {
        model->source_crc32 = fg_crc32(0, file.data, file.size);
        model->source_bytes = file.size;
    }
    if (fg_onnx_recognize(file, file.size == FG_COURSE_BYTES))
        return fg_onnx_read(file, path, options, role, model, error);
    if (file.size != FG_COURSE_BYTES)
        return refuse(file, error);
    if (role->kind != FG_ROLE_GENERATOR)
        return FG_FAIL(error, FG_BAD_INPUT, "a course network is no %s",
                       role->kind == FG_ROLE_DENOISER ? "denoiser" : "decoder");
    if (options->input_count > 0 || options->output_name)
        return FG_FAIL(error, FG_BAD_INPUT, "it has no %s '%s': a course network names none",
                       options->output_name ? "output" : "input",
                       options->output_name ? options->output_name : options->input_names[0]);
    FG_TRY(fg_course_read((const float *)file.data, model, error));
    if (options->latent_rank > 0 && !options->latent_sides_are_hint &&
        (options->latent_rank > 1 || options->latent_sides[0] != model->latent_size))
        return FG_FAIL(error, FG_BAD_INPUT, "the latent shape does not fit a course network (expected %d)",
                       model->latent_size);
    return FG_OK;
}

fg_status fg_model_read(const char *path, const fg_model_options *options, fg_model *model, fg_error *error) {
    return fg_model_read_as(path, options ? options : &(fg_model_options){0},
                            &(fg_role){.kind = FG_ROLE_GENERATOR}, model, error);
}

fg_status fg_model_read_as(const char *path, const fg_model_options *options, fg_role *role, fg_model *model,
                           fg_error *error) {
    *model = (fg_model){0};
    fg_bytes file = {0};
    FG_TRY(fg_file_read(path, max_file_bytes, &file, error));
    fg_status status = read_content(file, path, options, role, model, error);
    fg_bytes_free(&file);
    if (status != FG_OK) {
        fg_error_prefix(error, "%s", path);
        fg_model_free(model);
    }
    return status;
}
