/* Every backend's kernels against the float64 reference.
 *
 *     test_kernels                                    every CPU family that this machine runs
 *     test_kernels cpu|cuda FAMILY PRECISION [TEXT]   one family; only the cases whose name holds TEXT
 *     test_kernels cpu|cuda FAMILY PRECISION --models FILE...
 *
 * A case's name is its group, its layers as import/synthetic.h reads them, and its count. */
#include "cpu/simd.h"
#include "kernel_harness.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum {
    SKIPPED = 77,
};

typedef struct {
    kernel_target target;
    const char *filter;
    const char *group;
    int cases, failures;
} suite;

static void run_case(suite *tests, kernel_case test) {
    char name[256];
    int length = snprintf(name, sizeof name, "%s %s n=%zu", tests->group, test.layers, test.count);
    if (test.factor != 0)
        snprintf(name + length, sizeof name - (size_t)length, " layer=%d factor=%g", test.layer, test.factor);
    if (!strstr(name, tests->filter))
        return;
    kernel_result result;
    bool passed = kernel_case_run(&tests->target, &test, &result) == FG_OK;
    printf("%s %-64s %.1e", passed ? "ok  " : "FAIL", name, result.largest_error);
    if (result.largest_step_error > 0)
        printf(" (a step %.1e)", result.largest_step_error);
    printf(" %s\n", result.kernels);
    if (!passed)
        printf("     %s\n", result.failure.message);
    fflush(stdout);
    tests->cases++;
    tests->failures += !passed;
}

__attribute__((format(printf, 3, 4))) static void run(suite *tests, size_t count, const char *layers, ...) {
    kernel_case test = {.count = count};
    va_list arguments;
    va_start(arguments, layers);
    vsnprintf(test.layers, sizeof test.layers, layers, arguments);
    va_end(arguments);
    run_case(tests, test);
}

static void test_kinds(suite *tests) {
    static const char *const models[] = {
        "1,1x1x1",
        "100,4x4x3",
        "130,1x1x200,1x1x70/leaky,5x3x1/sigmoid",
        "64,1x1x256,1x1x128,8x8x2",
        "8,4x4x32,k4:32,6x6x1",
        "7,affine/none,3x3x2",
        "9,3x5x7,affine",
        "9,4x4x32,affine/none,k4:32,affine/none,k4:3",
        "9,5x4x70/none,norm",
        "9,4x4x32/none,norm/leaky,k4:32/none,norm,k4:3",
        "9,4x4x5,nearest:9/none,c3:3",
        "9,3x5x32,linear:8/none,c3:32,linear:5/none,c3:1",
        "9,3x4x3/none,linear:7",
        "9,4x3x32,flip/none,k4:32,flip/none,k4:3/none,flip",
        "10+10,4x4x32,k4:32,k4:1",
        "3+7,k4s1p0e3:32,k4:3",
    };
    tests->group = "kinds";
    for (size_t i = 0; i < FG_LENGTH(models); i++)
        run(tests, 13, "%s", models[i]);
}

/* Each activation ends every kind of layer, at sizes that reach each kernel's epilogue. */
static void test_activations(suite *tests) {
    static const char *const layers[] = {
        "16,2x2x64/@,k4:64/@,k5:3/@",
        "5,3x2x7/@,affine/@,c3:5/@",
        "8,16x16x64/none,c3:64/@,c1:128/@,c3:3/@",
        "8,6x5x32/none,c3s2:32/@,c3g32:32/@,c1:3/@",
        "8,4x4x32/none,norm/@,c1:64/none,layer_norm/@,linear:7/@,c1:32/none,nearest:14/@",
        "128,1x1x256/@,1x1x256/@,4x4x3/@",
    };
    tests->group = "activations";
    for (fg_function_kind kind = 0; fg_is_activation(kind); kind++)
        for (size_t i = 0; i < FG_LENGTH(layers); i++) {
            kernel_case test = {.count = 3};
            for (const char *at = layers[i]; *at; at++) {
                size_t used = strlen(test.layers);
                snprintf(test.layers + used, sizeof test.layers - used, *at == '@' ? "%s" : "%.1s",
                         *at == '@' ? fg_function_name(kind) : at);
            }
            run_case(tests, test);
        }
    run(tests, 5, "16,2x2x64/selu,k4:64/selu,k5:3/selu");
}

static void test_paddings(suite *tests) {
    tests->group = "paddings";
    for (int kernel = 3; kernel <= 5; kernel++)
        for (int pad = 0; pad < kernel; pad++) {
            int extra = kernel - 2 - 2 * pad; /* gives PyTorch's size */
            run(tests, 4, "8,3x4x32,k%dp%d:64,k%dp%d:3", kernel, pad, kernel, pad);
            run(tests, 3, "8,6x5x64,k%dp%de%d:32,k%dp%de%d:1", kernel, pad, extra + 1, kernel, pad, extra);
        }
    run(tests, 3, "8,3x3x32,k4p-2e5:32,k3p-1e4:3");
    run(tests, 3, "8,9x9x32,k4p6e-9:32,k5p7e-12:3");
}

static void test_channels(suite *tests) {
    static const int pairs[][2] = {{32, 32},  {32, 256}, {64, 96}, {96, 64}, {96, 128}, {128, 32}, {128, 128},
                                   {256, 64}, {64, 160}, {1, 1},   {3, 17},  {65, 31},  {33, 129}, {48, 40}};
    tests->group = "channels";
    for (int i = 0; i < (int)FG_LENGTH(pairs); i++) {
        run(tests, 3, "8,2x3x%d,k%d:%d,k%d:%d", pairs[i][0], 3 + i % 3, pairs[i][1], 3 + i % 3, 1 + i % 4);
        run(tests, 4, "8,2x2x%d/leaky,k%d:%d", pairs[i][0], 3 + (i + 1) % 3, pairs[i][1]);
    }
    for (int channels = 1; channels <= 4; channels++)
        for (int kernel = 3; kernel <= 5; kernel++)
            run(tests, 3, "8,8x8x64,k%d:%d", kernel, channels);
    for (int channels = 96; channels <= 288; channels += 32)
        run(tests, 3, "8,2x8x%d,k5:3/sigmoid", channels);
    run(tests, 2, "100,4x4x512,k5:256,k5:128,k5:64,k5:3");
    run(tests, 2, "100,4x4x512,k4:256,k4:128,k4:64,k4:3");
}

static void test_sides(suite *tests) {
    static const int sides[][2] = {{1, 1},   {1, 9},   {2, 1},  {7, 7},  {8, 16},
                                   {17, 15}, {32, 32}, {3, 40}, {40, 33}};
    tests->group = "sides";
    for (int i = 0; i < (int)FG_LENGTH(sides); i++) {
        run(tests, 2, "4,%dx%dx32,k%d:32,k%d:3", sides[i][0], sides[i][1], 3 + i % 3, 5 - i % 3);
        run(tests, 3, "4,%dx%dx64/leaky,k%d:3", sides[i][0], sides[i][1], 3 + i % 3);
    }
}

static void test_convolutions(suite *tests) {
    static const char *const layers[] = {
        "c1:64",       "c3:32",    "c5:64",   "c4p0e-3:32", "c4p1e-1:96", "c3p3e4:7",      "c3p-1e-3:32",
        "c3s2:32",     "c4s3:5",   "c3d2:32", "c3g2:64",    "c3g32:32",   "c2s2d2g4:8",    "k3s1:32",
        "k5s1p0e4:32", "k1:32",    "k2:64",   "k6:32",      "k7s3:9",     "k8s4:32",       "k2s3:32",
        "k3d2:32",     "k3s1d3:5", "k4g2:64", "k4g32:32",   "k3d2g4:12",  "k3d300p300:32",
    };
    tests->group = "convolutions";
    for (int i = 0; i < (int)FG_LENGTH(layers); i++)
        run(tests, 3, "8,6x5x32%s,%s,c%d:%d", i % 2 ? "/leaky" : "", layers[i], 1 + i % 3 * 2, 1 + i % 4);
}

static void test_counts(suite *tests) {
    static const size_t counts[] = {1, 2, 31, 32, 33, 127, 129, 255, 256, 257, 530};
    tests->group = "counts";
    for (size_t i = 0; i < FG_LENGTH(counts); i++) {
        run(tests, counts[i], "20,1x2x64,k5:64,k5:3");
        run(tests, counts[i],
            "20,5x8x32,k5:3"); /* rows of 48 values: Hopper has another output kernel for these */
        run(tests, counts[i], "6+3,2x1x32/leaky,k4:32/leaky,c3:1");
    }
}

static void test_ranges(suite *tests) {
    for (int layer = 0; layer < 3; layer++)
        for (kernel_twist twist = TWIST_SCALE_MAP; twist <= TWIST_SCALE_CHANNEL; twist++) {
            tests->group = twist == TWIST_SCALE_MAP ? "scaled-map" : "scaled-channel";
            run_case(tests, (kernel_case){"20,2x2x64,k5:64,k4:32,k5:3", 4, twist, layer, 1e5f, NULL});
            run_case(tests, (kernel_case){"20,2x2x64,k5:64,k4:32,k5:3", 4, twist, layer, 1e-5f, NULL});
        }
    tests->group = "large-latents"; /* two without tanh, which would saturate and hide a wrong value */
    run_case(tests, (kernel_case){"20,2x2x64,k5:64,k5:3/none", 40, TWIST_SCALE_LATENTS, 0, 1e6f, NULL});
    run_case(tests, (kernel_case){"20,2x2x64,k5:64,k5:3/none", 40, TWIST_SCALE_LATENTS, 0, 3e4f, NULL});
    run_case(tests, (kernel_case){"20,2x2x32,k4:32,k4:1", 8, TWIST_SCALE_LATENTS, 0, 1e6f, NULL});
    tests->group = "nan-latent";
    run_case(tests, (kernel_case){"20,2x2x64,k5:64,k5:3", 9, TWIST_NAN_LATENT, 0, 0, NULL});
    run_case(tests, (kernel_case){"5,3x3x5/elu,norm,c3:2/sigmoid", 4, TWIST_NAN_LATENT, 0, 0, NULL});
}

static bool has_hardware(const kernel_target *target) {
    if (target->backend == &fg_cpu_backend)
        return strcmp(fg_simd_choose(target->family)->name, target->family) == 0;
    int count = 0;
    fg_error error;
    fg_device_info info;
    if (target->backend->count(&count, &error) != FG_OK || count == 0 ||
        target->backend->info(0, &info, &error) != FG_OK)
        return false;
    if (strcmp(target->family, "sm90") == 0 || strcmp(target->family, "split") == 0)
        return info.architecture == 90;
    if (strcmp(target->family, "cublas") == 0)
        return info.architecture == 90 || info.architecture / 10 == 10;
    return strcmp(target->family, "mma") != 0 || info.architecture >= 80;
}

static int run_suite(const fg_backend *backend, const char *family, fg_precision precision,
                     const char *filter, char **models) {
    static const double tolerances[] = {
        [FG_PRECISION_EXACT] = 3e-4, [FG_PRECISION_FAST] = 2e-2, [FG_PRECISION_FP32] = 3e-5};
    suite tests = {.target = {backend, family, precision, tolerances[precision]}, .filter = filter};
    if (!has_hardware(&tests.target)) {
        printf("%s %s: skipped, this machine cannot run it\n", backend->name, family);
        return SKIPPED;
    }
    void (*const groups[])(suite *) = {test_kinds, test_activations,  test_paddings, test_channels,
                                       test_sides, test_convolutions, test_counts,   test_ranges};
    for (size_t i = 0; !models && i < FG_LENGTH(groups); i++)
        groups[i](&tests);
    for (tests.group = "model"; models && *models; models++) {
        kernel_case test = {.count = 5, .path = *models};
        snprintf(test.layers, sizeof test.layers, "%s", *models);
        run_case(&tests, test);
    }
    printf("%s %s: %d of %d cases failed\n", backend->name, family, tests.failures, tests.cases);
    return tests.failures > 0 || tests.cases == 0;
}

int main(int count, char **words) {
    static const char *const families[] = {"avx512", "avx2", "portable"};
    static const char *const precisions[] = {
        [FG_PRECISION_EXACT] = "exact", [FG_PRECISION_FAST] = "fast", [FG_PRECISION_FP32] = "fp32"};
    if (count == 1) {
        bool failed = false;
        for (size_t i = 0; i < FG_LENGTH(families); i++)
            failed |= run_suite(&fg_cpu_backend, families[i], FG_PRECISION_FP32, "", NULL) == 1;
        return failed;
    }
    bool reads_models = count > 5 && strcmp(words[4], "--models") == 0;
    const fg_backend *backend = strcmp(words[1], "cuda") == 0 ? &fg_cuda_backend : &fg_cpu_backend;
    for (size_t i = 0; (count == 4 || count == 5 || reads_models) && i < FG_LENGTH(precisions); i++)
        if (strcmp(words[1], backend->name) == 0 && strcmp(words[3], precisions[i]) == 0)
            return run_suite(backend, words[2], (fg_precision)i, count == 5 ? words[4] : "",
                             reads_models ? words + 5 : NULL);
    fprintf(stderr, "usage: test_kernels [cpu|cuda FAMILY exact|fast|fp32 [TEXT | --models FILE...]]\n");
    return 2;
}
