/* Tells a model file's format by its content, and names the files that people pass by mistake. */
#include "base/crc32.h"
#include "base/files.h"
#include "cpu/finite.h"
#include "import/course.h"
#include "import/onnx/onnx.h"

#include <string.h>

static const uint64_t max_file_bytes = (uint64_t)FG_MAX_PARAMETERS * sizeof(float);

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
    if (holds(file, 0, "\x89HDF"))
        return "a Keras HDF5 file";
    return holds(file, 8, "{\"") ? "a safetensors file" : NULL;
}

static fg_status refuse(fg_bytes file, fg_error *error) {
    static const char expected[] = "expected a course network or an ONNX model";
    if (file.size == 0)
        return FG_FAIL(error, FG_BAD_INPUT, "the file is empty (%s)", expected);
    if (checkpoint_kind(file))
        return FG_FAIL(error, FG_BAD_INPUT, "this is %s (%s); export it to ONNX as docs/your-model.md shows",
                       checkpoint_kind(file), expected);
    if (is_text(file) || holds(file, 0, "\x93NUMPY"))
        return FG_FAIL(error, FG_BAD_INPUT, "this is %s, as latents are (%s); are the arguments swapped?",
                       is_text(file) ? "text" : "a NumPy array", expected);
    return FG_FAIL(error, FG_BAD_INPUT, "%zu bytes%s (expected the %d of a course network, or an ONNX model)",
                   file.size, file.size < FG_COURSE_BYTES ? ", perhaps truncated" : "", FG_COURSE_BYTES);
}

/* Finite numbers can still overflow when batch norm is folded into them. */
static fg_status check_folded(const fg_model *model, fg_error *error) {
    for (int i = 0; i < model->layer_count; i++) {
        const fg_layer *layer = &model->layers[i];
        size_t count = layer->bias + fg_layer_bias_count(layer) - layer->weights;
        if (fg_layer_bias_count(layer) &&
            fg_first_not_finite(model->parameters + layer->weights, count) < count)
            return FG_FAIL(error, FG_BAD_INPUT, "layer %d: its scaled weights overflow float32", i);
    }
    return FG_OK;
}

static fg_status read_content(fg_bytes file, const char *path, fg_model *model, fg_error *error) {
    if (fg_onnx_recognize(file, file.size == FG_COURSE_BYTES))
        FG_TRY(fg_onnx_read(file, path, model, error));
    else if (file.size == FG_COURSE_BYTES)
        FG_TRY(fg_course_read((const float *)file.data, model, error));
    else
        return refuse(file, error);
    return check_folded(model, error);
}

fg_status fg_model_read(const char *path, const fg_model_options *options, fg_model *model, fg_error *error) {
    *model = (fg_model){0};
    fg_bytes file = {0};
    FG_TRY(fg_file_read(path, max_file_bytes, &file, error));
    fg_status status = read_content(file, path, model, error);
    fg_activation_kind last = model->layers[FG_MAX(model->layer_count - 1, 0)].activation.kind;
    model->range_is_known = last == FG_ACTIVATION_TANH || last == FG_ACTIVATION_SIGMOID;
    if (options && options->wants_fingerprint) {
        model->source_crc32 = fg_crc32(0, file.data, file.size);
        model->source_bytes = file.size;
    }
    fg_bytes_free(&file);
    if (status != FG_OK) {
        fg_error_prefix(error, "%s", path);
        fg_model_free(model);
    }
    return status;
}
