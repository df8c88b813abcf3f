/* The writers alone: their bytes do not depend on chunks, threads or the order of shards, and text is
 * printf's. */
#include "check.h"
#include "codecs/codec.h"
#include "output/outputs.h"

#include <float.h>
#include <ftw.h>
#include <unistd.h>

static fg_error error;

#define SUCCEED(call) CHECK((call) == FG_OK, "%s", error.message)

static void check_plan_covers_each_image_once(void) {
    uint64_t shards[64];
    uint8_t wanted[64 * 40] = {0};
    fg_shard_plan plan = {.shard_size = 1 + random_below(40),
                          .shards = shards,
                          .open_shards = random_below(9),
                          .stripe = 1 + random_below(12)};
    plan.image_count = 1 + random_below(64 * plan.shard_size);
    for (uint64_t shard = 0; shard * plan.shard_size < plan.image_count; shard++) {
        if (random_below(4) == 0)
            continue;
        shards[plan.shard_count++] = shard;
        memset(wanted + shard * plan.shard_size, 1, fg_shard_plan_range(&plan, shard).count);
    }
    for (uint64_t step = 0, steps = fg_shard_plan_steps(&plan); step < steps;) {
        fg_range range = fg_shard_plan_positions(&plan, step, 1 + random_below(50));
        CHECK(range.count > 0 && range.first % plan.shard_size + range.count <= plan.shard_size,
              "within a shard");
        CHECK(range.first % plan.shard_size == 0 || !wanted[range.first - 1], "in order within its shard");
        for (uint64_t i = 0; i < range.count; i++, step++)
            CHECK(wanted[range.first + i]-- == 1, "once");
    }
    CHECK(!memchr(wanted, 1, sizeof wanted), "all are made");
}

/* `values` holds the whole run. Chunks alternate between two buffers, so that one's release can be deferred.
 */
static void write_run(const fg_output_options *options, bool fast_source, const float *values,
                      size_t max_chunk) {
    size_t size = fg_shape_size(options->image);
    float *images = malloc(2 * max_chunk * size * sizeof *images);
    int32_t *labels = malloc(2 * max_chunk * sizeof *labels);
    CHECK(images && labels, "out of memory");
    fg_outputs *outputs;
    SUCCEED(fg_outputs_open(
        options,
        &(fg_output_owner){.fast_source = fast_source, .version = "1", .device = "cpu", .arithmetic = "none"},
        &outputs, &error));
    const fg_shard_plan *plan = fg_outputs_plan(outputs);
    CHECK((plan->open_shards > 1) == fast_source, "%zu shards side by side", plan->open_shards);
    for (size_t step = 0, count, start = 0; step < options->image_count; step += count) {
        count = 1 + random_below(FG_MIN(max_chunk, options->image_count - step));
        for (size_t i = 0; i < count; i++) {
            uint64_t position = fg_shard_plan_positions(plan, step + i, 1).first;
            memcpy(images + (start + i) * size, values + position * size, size * sizeof *images);
            labels[start + i] = (int32_t)(position % 11);
        }
        fg_chunk chunk = {step, count, images + start * size, labels + start,
                          .deferred_release = step + count < options->image_count && random_below(4) > 0};
        SUCCEED(fg_outputs_write(outputs, &chunk, &error));
        if (chunk.deferred_release)
            start = max_chunk - start;
    }
    SUCCEED(fg_outputs_commit(outputs, &error));
    fg_outputs_close(outputs);
    free(images);
    free(labels);
}

static uint64_t tree_sum;

/* Sums the files' names and contents, in any order, and removes them. */
static int consume_file(const char *path, const struct stat *file_status, int kind, struct FTW *place) {
    (void)file_status;
    if (kind == FTW_F) {
        fg_bytes file;
        SUCCEED(fg_file_read(path, UINT32_MAX, &file, &error));
        tree_sum += fg_crc32(fg_crc32(0, path, strlen(path)), file.data, file.size);
        fg_bytes_free(&file);
    }
    return place->level ? remove(path) : 0;
}

static uint64_t consume_files(void) {
    tree_sum = 0;
    CHECK(nftw(".", consume_file, 8, FTW_DEPTH) == 0 && tree_sum, "files were written");
    return tree_sum;
}

static void check_same_bytes(uint64_t shard_size) {
    enum {
        COUNT = 203
    };
    fg_output_options options = {.names = {10,
                                           {"a%d.txt", "a%d.png", "a%d.bmp", "a%d.npy", "a%d.npz", "a%d.tar",
                                            "a%d.zip", "a%d.apng", "a%d.raw", "a%d/"}},
                                 .frames_per_second = 1,
                                 .no_flush = true,
                                 .shard_size = shard_size,
                                 .image = {45, 47, 3},
                                 .class_count = 11,
                                 .image_count = COUNT,
                                 .quantizer = fg_quantizer_for(FG_QUANTIZE_ROUND, -1, 1),
                                 .threads = 1};
    static float values[COUNT * 45 * 47 * 3];
    for (size_t i = 0; i < FG_LENGTH(values); i++)
        values[i] = (float)random_below(2001) / 1000 - 1;
    write_run(&options, false, values, 1);
    uint64_t expected = consume_files();
    for (options.threads = 3; options.threads <= 6; options.threads += 3) {
        write_run(&options, options.threads == 6 && shard_size < COUNT, values, COUNT);
        CHECK(consume_files() == expected, "shards of %d on %d threads", (int)shard_size, options.threads);
    }
    options.threads = 6;
    write_run(&options, shard_size < COUNT, values, COUNT / 3);
    CHECK(consume_files() == expected, "shards of %d in many chunks", (int)shard_size);
}

/* The files lie in reverse order, as a device may leave them in any. */
static fg_encoded_batch *encode_batch(const fg_output_options *options, const uint8_t *pixels, size_t count) {
    size_t room = fg_encoding_buffer_bytes(options->encoding, options->image);
    size_t offset = sizeof(fg_encoded_batch) + count * sizeof(fg_file_extent);
    fg_encoded_batch *batch = calloc(1, offset + count * room);
    CHECK(batch, "out of memory");
    for (size_t i = count, bytes; i-- > 0; offset += bytes) {
        SUCCEED(fg_encode_image(options->encoding, options->image, pixels + i * fg_shape_size(options->image),
                                (uint8_t *)batch + offset, &bytes, &error));
        batch->files[i] = (fg_file_extent){offset, bytes};
    }
    return batch;
}

static void check_encoded_chunks(void) {
    enum {
        COUNT = 50,
        CHUNK = 10,
        SIZE = 9 * 20 * 3
    };
    static uint8_t pixels[COUNT * SIZE];
    static const int32_t labels[CHUNK] = {3, 1, 4, 1, 5, 9, 2, 6, 5, 10};
    for (size_t i = 0; i < sizeof pixels; i++)
        pixels[i] = (uint8_t)random_below(1 + i / SIZE * 5);
    fg_output_options options = {.names = {3, {"a%d.tar", "a%d.zip", "a%d/"}},
                                 .shard_size = 13,
                                 .class_folders = true,
                                 .image = {9, 20, 3},
                                 .class_count = 11,
                                 .image_count = COUNT,
                                 .threads = 3};
    fg_output_owner owner = {.version = "1", .device = "cpu", .arithmetic = "none"};
    uint64_t sums[2];
    for (int encoded = 0; encoded < 2; encoded++) {
        fg_outputs *outputs;
        SUCCEED(fg_outputs_open(&options, &owner, &outputs, &error));
        for (size_t step = 0; step < COUNT; step += CHUNK) {
            fg_encoded_batch *batch =
                encoded && step != CHUNK ? encode_batch(&options, pixels + step * SIZE, CHUNK) : NULL;
            fg_chunk chunk = {step, CHUNK, batch ? NULL : pixels + step * SIZE, labels, .encoded = batch};
            SUCCEED(fg_outputs_write(outputs, &chunk, &error));
            free(batch);
        }
        SUCCEED(fg_outputs_commit(outputs, &error));
        fg_outputs_close(outputs);
        sums[encoded] = consume_files();
    }
    CHECK(sums[0] == sums[1], "images that arrive encoded give the same files");
}

static void check_text_is_printf(void) {
    static float values[600000] = {0.0f,     -0.0f,    -1e-9f,   FLT_MIN, FLT_MAX,
                                   -FLT_MAX, 9.99994f, 9.99996f, -10,     255};
    for (size_t i = 10; i < FG_LENGTH(values); i++) {
        float halfway = ((float)random_below(240000) - 120000.5f) / 10000;
        float kinds[] = {halfway, nextafterf(halfway, 0), nextafterf(halfway, 99),
                         (float)random_below(800) / 32 - 12,
                         ldexpf((float)random_below(1 << 24), (int)random_below(80) - 70)};
        values[i] = kinds[i % FG_LENGTH(kinds)];
    }
    fg_output_options options = {.names = {1, {"a.txt"}},
                                 .image = {1, 1000, 1},
                                 .image_count = FG_LENGTH(values) / 1000,
                                 .threads = 2};
    write_run(&options, false, values, 300);
    fg_bytes file;
    SUCCEED(fg_file_read("a.txt", UINT32_MAX, &file, &error));
    size_t at = 4;
    CHECK(memcmp(file.data, "600\n", at) == 0, "the count");
    for (size_t i = 0; i < FG_LENGTH(values); i++) {
        char text[64];
        size_t length =
            (size_t)snprintf(text, sizeof text, "%.4f %s", values[i], i % 1000 == 999 ? "\n" : "");
        CHECK(at + length <= file.size && memcmp(file.data + at, text, length) == 0, "%a is %s", values[i],
              text);
        at += length;
    }
    CHECK(at == file.size, "nothing follows");
    fg_bytes_free(&file);
    consume_files();
}

static fg_status open_with_sampler(const char *json) {
    fg_output_options options = {.names = {1, {"a%d.npy"}},
                                 .shard_size = 1,
                                 .resume = true,
                                 .image = {1, 1, 1},
                                 .image_count = 1,
                                 .threads = 1};
    fg_output_owner owner = {
        .version = "1", .device = "cpu", .arithmetic = "none", .objects = {{"sampler", json}}};
    SUCCEED(fg_settings_add_object(&owner.settings, owner.objects[0], &error));
    fg_outputs *outputs;
    fg_status status = fg_outputs_open(&options, &owner, &outputs, &error);
    fg_outputs_close(outputs);
    return status;
}

static void check_a_samplers_settings_are_compared(void) {
    static const char json[] = "{\"solver\": \"ddim\", \"steps\": 50, \"times\": [3,\n2]}";
    SUCCEED(open_with_sampler(json));
    SUCCEED(open_with_sampler(json));
    fg_bytes file;
    SUCCEED(fg_file_read("a.npy.manifest.json", UINT32_MAX, &file, &error));
    CHECK(memmem(file.data, file.size, json, strlen(json)), "the manifest has the whole object");
    fg_bytes_free(&file);
    static const char *const changes[][2] = {
        {"{\"solver\": \"heun\", \"steps\": 50, \"times\": [3,\n2]}",
         "had sampler.solver ddim, and this one has heun"},
        {"{\"solver\": \"ddim\", \"steps\": 50, \"times\": [3,\n1]}", "had sampler.times crc32"},
        {"{\"solver\": \"ddim\", \"times\": [3,\n2]}", "had sampler.steps 50, and this one has none"}};
    for (size_t i = 0; i < FG_LENGTH(changes); i++)
        CHECK(open_with_sampler(changes[i][0]) == FG_BAD_INPUT && strstr(error.message, changes[i][1]), "%s",
              error.message);
    consume_files();
}

int main(void) {
    char folder[] = "/tmp/facegen-test-XXXXXX";
    CHECK(mkdtemp(folder) && chdir(folder) == 0, "a scratch folder");
    for (int trial = 0; trial < 3000; trial++)
        check_plan_covers_each_image_once();
    check_same_bytes(3);
    check_same_bytes(29);
    check_same_bytes(1000);
    check_encoded_chunks();
    check_text_is_printf();
    check_a_samplers_settings_are_compared();
    return rmdir(folder);
}
