/* Finds out what the scores need, and gets it from files or from the network. */
#include "metrics/scorer.h"

#include "import/onnx/onnx.h"
#include "metrics/lapack.h"
#include "output/other_runs.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

const fg_metric_kind fg_metrics[FG_METRIC_COUNT] = {
    [FG_METRIC_FID] = {"fid", FG_OUTPUT_FEATURES, false, true, 2},
    [FG_METRIC_SFID] = {"sfid", FG_OUTPUT_SPATIAL, false, true, 2},
    [FG_METRIC_IS] = {"is", FG_OUTPUT_LOGITS, true, false, 1},
    [FG_METRIC_KID] = {"kid", FG_OUTPUT_FEATURES, true, true, 2},
    [FG_METRIC_PRECISION] = {"precision", FG_OUTPUT_FEATURES, true, true, FG_NEIGHBOUR + 1},
    [FG_METRIC_RECALL] = {"recall", FG_OUTPUT_FEATURES, true, true, FG_NEIGHBOUR + 1},
};

static fg_status parse_metrics(fg_scorer *scorer, const char *list, fg_error *error) {
    for (size_t length;; list += length + 1) {
        length = strcspn(list, ",");
        int metric = 0;
        while (metric < FG_METRIC_COUNT && (strlen(fg_metrics[metric].name) != length ||
                                            strncasecmp(fg_metrics[metric].name, list, length) != 0))
            metric++;
        if (metric == FG_METRIC_COUNT)
            return FG_FAIL(error, FG_BAD_INPUT,
                           "metrics: found '%.*s' (expected fid, sfid, is, kid, precision or recall)",
                           (int)length, list);
        scorer->wants[metric] = true;
        if (!list[length])
            return FG_OK;
    }
}

static bool is_needed_of(const fg_scorer *scorer, fg_metric metric, fg_side side) {
    return scorer->wants[metric] && (side == FG_SAMPLES || fg_metrics[metric].needs_reference);
}

fg_status fg_scorer_open(fg_scorer *scorer, const fg_score_options *options, bool has_reference,
                         fg_error *error) {
    scorer->options = *options;
    if (options->metrics || has_reference || !(options->save_stats || options->save_features))
        FG_TRY(parse_metrics(scorer, options->metrics ? options->metrics : "fid", error));
    for (fg_metric metric = 0; metric < FG_METRIC_COUNT; metric++) {
        const fg_metric_kind *kind = &fg_metrics[metric];
        if (is_needed_of(scorer, metric, FG_REFERENCE) && !has_reference)
            return FG_FAIL(error, FG_BAD_INPUT,
                           "%s needs a reference: real images, or their statistics (without one, ask for "
                           "--metrics is, --save-stats or --save-features)",
                           kind->name);
        for (fg_side side = 0; side < FG_SIDES; side++) {
            fg_feature_set *set = &scorer->sets[side].features;
            (kind->needs_rows ? set->needs_rows : set->needs_statistics)[kind->output] |=
                is_needed_of(scorer, metric, side);
        }
    }
    scorer->sets[FG_SAMPLES].features.needs_statistics[FG_OUTPUT_FEATURES] |= options->save_stats != NULL;
    scorer->sets[FG_SAMPLES].features.needs_rows[FG_OUTPUT_FEATURES] |= options->save_features != NULL;
    return fg_lapack_load(error);
}

/* A bare word that is no file names a network that `python -m facegen.features` has stored. */
static fg_status locate_network(const char *name, char path[PATH_MAX], fg_error *error) {
    struct stat file;
    snprintf(path, PATH_MAX, "%s", name);
    if (strpbrk(name, "./") || (stat(name, &file) == 0 && !S_ISDIR(file.st_mode)))
        return FG_OK;
    const char *cache = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
    bool has_cache = cache && *cache;
    snprintf(path, PATH_MAX, "%s%s/facegen/features/%s.onnx",
             has_cache ? cache
             : home    ? home
                       : "",
             has_cache ? "" : "/.cache", name);
    if (access(path, F_OK) == 0)
        return FG_OK;
    return FG_FAIL(error, FG_BAD_INPUT,
                   "%s is missing: `python -m facegen.features %s` makes it (it knows adm, pytorch-fid, "
                   "clean-fid and dinov2)",
                   path, name);
}

fg_status fg_scorer_find_network(fg_scorer *scorer, fg_error *error) {
    if (!scorer->options.features)
        return FG_OK;
    FG_TRY(locate_network(scorer->options.features, scorer->network_path, error));
    FG_TRY(fg_file_read(scorer->network_path, UINT32_MAX, &scorer->network_file, error));
    if (!fg_onnx_recognize(scorer->network_file, true))
        return FG_FAIL(error, FG_BAD_INPUT,
                       "%s: is no whole ONNX model (`python -m facegen.features` makes one from weights)",
                       scorer->network_path);
    scorer->interface = fg_feature_network_peek(scorer->network_file);
    for (fg_metric metric = 0; metric < FG_METRIC_COUNT; metric++)
        if (scorer->wants[metric] && !scorer->interface.has[fg_metrics[metric].output])
            return FG_FAIL(error, FG_BAD_INPUT, "%s: has no output%s, which %s needs", scorer->network_path,
                           metric == FG_METRIC_IS     ? " named logits"
                           : metric == FG_METRIC_SFID ? " named spatial"
                                                      : "",
                           fg_metrics[metric].name);
    scorer->sets[FG_SAMPLES].features.needs_statistics[FG_OUTPUT_SPATIAL] |=
        scorer->options.save_stats && scorer->interface.has[FG_OUTPUT_SPATIAL];
    return FG_OK;
}

/* ADM's reference files hold some of their images beside the statistics of all. Those serve the scores that
 * need rows, and never stand in for statistics. */
static fg_status check_stored(const fg_scorer *scorer, fg_side side, bool *needs_images, fg_error *error) {
    const fg_scored_set *set = &scorer->sets[side];
    if (side == FG_SAMPLES && (scorer->options.save_stats || scorer->options.save_features))
        return FG_FAIL(error, FG_BAD_INPUT, "%s: holds statistics or features already (expected images)",
                       set->name);
    const char *images = NULL;
    for (fg_metric metric = 0; metric < FG_METRIC_COUNT; metric++) {
        const fg_metric_kind *kind = &fg_metrics[metric];
        bool is_stored = kind->needs_rows ? set->features.rows[kind->output].count > 0
                                          : set->features.statistics[kind->output].mean != NULL;
        if (!is_needed_of(scorer, metric, side) || is_stored)
            continue;
        if (kind->needs_rows && fg_path_ends_with(set->name, ".npz"))
            FG_TRY(fg_npz_find_images(set->name, &images, error));
        if (!kind->needs_rows || !images)
            return FG_FAIL(error, FG_BAD_INPUT, "%s: has no %s, which %s needs (name the images themselves)",
                           set->name,
                           kind->needs_rows           ? "images"
                           : metric == FG_METRIC_SFID ? "mu_s"
                                                      : "mu",
                           kind->name);
    }
    *needs_images = images != NULL;
    return FG_OK;
}

fg_status fg_scorer_add_path(fg_scorer *scorer, fg_side side, const char *path, fg_error *error) {
    fg_scored_set *set = &scorer->sets[side];
    set->name = path;
    set->images = (fg_image_set){.crop = scorer->options.crop, .threads = scorer->settings.options.threads};
    bool needs_images = true;
    FG_TRY(fg_feature_set_read(&set->features, path, &set->is_stored, error));
    if (set->is_stored) {
        set->count = FG_MAX(set->features.statistics[FG_OUTPUT_FEATURES].count,
                            set->features.rows[FG_OUTPUT_FEATURES].count);
        FG_TRY(check_stored(scorer, side, &needs_images, error));
    }
    if (!needs_images)
        return FG_OK;
    FG_TRY(fg_image_set_add(&set->images, path, error));
    if (!set->is_stored)
        set->count = set->images.count;
    if (!scorer->options.features)
        return FG_FAIL(error, FG_BAD_INPUT,
                       "%s: images need --features: adm, pytorch-fid, clean-fid, dinov2 or an ONNX file",
                       path);
    return fg_image_set_measure(&set->images, error);
}

static bool is_source(const fg_scorer *scorer, const char *path) {
    bool found = fg_path_is_same(path, scorer->network_path);
    for (const fg_scored_set *set = scorer->sets; set < scorer->sets + FG_SIDES; set++) {
        found |= set->name && fg_path_is_same(path, set->name);
        for (size_t i = 0; i < set->images.part_count; i++)
            found |= fg_path_is_same(path, set->images.parts[i].path);
    }
    return found;
}

static fg_status open_file(const fg_scorer *scorer, const char *path, const char *ending,
                           fg_atomic_file *file, fg_error *error) {
    if (!path)
        return FG_OK;
    if (!fg_path_ends_with(path, ending))
        return FG_FAIL(error, FG_BAD_INPUT, "%s: the name must end in %s", path, ending);
    if (is_source(scorer, path))
        return FG_FAIL(error, FG_BAD_INPUT, "%s: is an input, and would be replaced", path);
    FG_TRY(fg_check_not_in_a_manifest(path, error));
    FG_TRY(fg_atomic_file_open(path, file, error));
    file->flush = true;
    return FG_OK;
}

fg_status fg_scorer_open_files(fg_scorer *scorer, fg_error *error) {
    FG_TRY(open_file(scorer, scorer->options.save_stats, ".npz", &scorer->statistics_file, error));
    return open_file(scorer, scorer->options.save_features, ".npy", &scorer->features_file, error);
}

static fg_status check_network(fg_scorer *scorer, const fg_scored_set *set, fg_error *error) {
    const fg_network_identity *stored = &set->features.network, *own = &scorer->network;
    if (!own->is_known)
        scorer->network = *stored;
    if (stored->is_known && stored->crc32 != own->crc32)
        return FG_FAIL(error, FG_BAD_INPUT,
                       "%s: was made by another network, '%s' with crc32 %08" PRIx32
                       " (expected '%s' with %08" PRIx32 ")",
                       set->name, stored->convention, stored->crc32, own->convention, own->crc32);
    return FG_OK;
}

/* `*size` is 0 until the first size is seen. */
static fg_status check_size(const fg_scored_set *set, int found, int *size, fg_error *error) {
    if (found && *size && found != *size)
        return FG_FAIL(error, FG_BAD_INPUT, "%s: has %d features (expected %d), so another network made it",
                       set->name, found, *size);
    *size = found ? found : *size;
    return FG_OK;
}

static fg_status check_count(const fg_scorer *scorer, fg_side side, fg_error *error) {
    const fg_scored_set *set = &scorer->sets[side];
    for (fg_metric metric = 0; metric < FG_METRIC_COUNT; metric++) {
        const fg_metric_kind *kind = &fg_metrics[metric];
        uint64_t count = set->count ? set->count : kind->needs_rows && set->is_stored ? set->images.count : 0;
        bool is_saved = metric == FG_METRIC_FID && side == FG_SAMPLES && scorer->options.save_stats;
        if ((is_needed_of(scorer, metric, side) || is_saved) && count > 0 && count < kind->fewest_images)
            return FG_FAIL(error, FG_BAD_INPUT,
                           "%s: %s needs %" PRIu64 " images or more, and there %s %" PRIu64, set->name,
                           kind->name, kind->fewest_images, count == 1 ? "is" : "are", count);
    }
    return FG_OK;
}

/* A folder is read with all that lies below it, so one set would hold the other's pictures. */
static fg_status check_apart(const fg_scored_set *inner, const fg_scored_set *outer, fg_error *error) {
    if (!inner->images.count || !outer->images.count)
        return FG_OK;
    const fg_image_part *within = inner->images.parts, *around = outer->images.parts;
    if (within->kind != FG_PART_FOLDER || around->kind != FG_PART_FOLDER ||
        fg_path_is_same(within->path, around->path) || !fg_path_lies_within(within->path, around->path))
        return FG_OK;
    return FG_FAIL(error, FG_BAD_INPUT,
                   "%s: lies within %s, so its pictures would count in both sets (move it out; if that is "
                   "meant, name the file that --save-stats or --save-features makes of one set)",
                   inner->name, outer->name);
}

fg_status fg_scorer_check(fg_scorer *scorer, fg_error *error) {
    int sizes[FG_FEATURE_OUTPUTS];
    memcpy(sizes, scorer->sizes, sizeof sizes);
    for (fg_side side = 0; side < FG_SIDES; side++) {
        const fg_scored_set *set = &scorer->sets[side];
        FG_TRY(check_apart(set, &scorer->sets[!side], error));
        FG_TRY(check_count(scorer, side, error));
        FG_TRY(check_network(scorer, set, error));
        for (int i = 0; i < FG_FEATURE_OUTPUTS; i++) {
            FG_TRY(check_size(set, set->features.statistics[i].size, &sizes[i], error));
            FG_TRY(check_size(set, set->features.rows[i].size, &sizes[i], error));
        }
    }
    return FG_OK;
}

fg_status fg_scorer_read_network(fg_scorer *scorer, fg_shape image, fg_network *network, fg_error *error) {
    bool wanted[FG_FEATURE_OUTPUTS];
    for (fg_feature_output i = 0; i < FG_FEATURE_OUTPUTS; i++) {
        const fg_feature_set *samples =
            &scorer->sets[FG_SAMPLES].features; /* which need all that is needed */
        wanted[i] = i == FG_OUTPUT_FEATURES || samples->needs_statistics[i] || samples->needs_rows[i];
    }
    fg_feature_network read = {0};
    fg_status status =
        fg_feature_network_read(scorer->network_file, scorer->network_path, image, wanted, &read, error);
    *network = read.network;
    FG_TRY(status);
    if (scorer->sizes[FG_OUTPUT_FEATURES] && memcmp(scorer->sizes, read.sizes, sizeof read.sizes) != 0)
        return FG_FAIL(
            error, FG_BAD_INPUT,
            "%s: the number of its features depends on the images' size, which differs between the sets",
            scorer->network_path);
    memcpy(scorer->sizes, read.sizes, sizeof read.sizes);
    scorer->network = (fg_network_identity){true, read.crc32, ""};
    memcpy(scorer->network.convention, scorer->interface.convention, FG_CONVENTION_BYTES);
    return fg_scorer_check(scorer, error);
}

static fg_status load_network(fg_scorer *scorer, fg_shape image, fg_error *error) {
    fg_extractor *extractor = &scorer->extractor;
    if (memcmp(&extractor->image, &image, sizeof image) == 0)
        return FG_OK;
    fg_extractor_close(extractor);
    FG_TRY(fg_extractor_open(extractor, &scorer->settings, error));
    fg_network network = {0};
    fg_status status = fg_scorer_read_network(scorer, image, &network, error);
    if (status == FG_OK)
        status = fg_extractor_load(extractor, &scorer->settings, &network, image, error);
    fg_network_free(&network);
    return status;
}

fg_status fg_scorer_extract(fg_scorer *scorer, fg_side side, int part, int parts, fg_error *error) {
    fg_scored_set *set = &scorer->sets[side];
    bool is_needed = side == FG_SAMPLES;
    for (fg_metric metric = 0; metric < FG_METRIC_COUNT; metric++)
        is_needed |= is_needed_of(scorer, metric, side);
    if (set->images.count == 0 || !is_needed)
        return FG_OK;
    FG_TRY(load_network(scorer, set->images.shape, error));
    FG_TRY(fg_feature_set_start(&set->features, scorer->sizes, error));
    uint64_t first = set->images.count * (uint64_t)part / (uint64_t)parts;
    fg_range range = {first, set->images.count * ((uint64_t)part + 1) / (uint64_t)parts - first};
    return fg_extractor_run(&scorer->extractor, &scorer->settings, &set->images, range, &set->features,
                            error);
}

void fg_scorer_close(fg_scorer *scorer) {
    fg_extractor_close(&scorer->extractor);
    for (fg_side side = 0; side < FG_SIDES; side++) {
        fg_image_set_close(&scorer->sets[side].images);
        fg_feature_set_free(&scorer->sets[side].features);
    }
    fg_atomic_file_close(&scorer->statistics_file);
    fg_atomic_file_close(&scorer->features_file);
    fg_bytes_free(&scorer->network_file);
}
