/* Compares an earlier run's manifest with this run. */
#include "base/allocate.h"
#include "output/resume.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static bool is_of_first_release(const fg_stored_manifest *stored) {
    return stored->version == 1 ||
           (stored->releases.count == 1 && fg_releases_has(&stored->releases, FG_FIRST_RELEASE));
}

/* The settings that are compared in their own ways. */
static bool is_special(const fg_stored_manifest *stored, const char *name) {
    return strcmp(name, "count") == 0 || strcmp(name, "device") == 0 || strcmp(name, "arithmetic") == 0 ||
           (strcmp(name, "model") == 0 && stored->version == 1) ||
           (strcmp(name, FG_FLAT_OUTPUT_SETTING) == 0 && is_of_first_release(stored));
}

/* The name of a setting of `some` that `others` lacks or has otherwise, or NULL. */
static const char *first_difference(const fg_stored_manifest *stored, const fg_settings *some,
                                    const fg_settings *others) {
    for (const fg_setting *each = some->items; each < some->items + some->count; each++)
        if (!fg_settings_has(others, each->name, each->value) && !is_special(stored, each->name))
            return each->name;
    return NULL;
}

static const char *value_of(const fg_settings *settings, const char *name) {
    const char *value = fg_settings_find(settings, name);
    return value ? value : "none";
}

/* A resumed run may have more images, unless their names would need more digits than the earlier ones have.
 */
static bool count_fits(const fg_resume *resume, const fg_settings *earlier) {
    const fg_output_config *config = resume->config;
    uint64_t was = strtoull(value_of(earlier, "count"), NULL, 10), is = config->options.image_count;
    if (was >= is || !resume->config->options.resume)
        return was == is;
    return !fg_target_is(resume->target, FG_FORMAT_HAS_FILES) ||
           fg_output_name_digits(config->numbers.largest - (is - was)) == config->name_digits;
}

static fg_status compare_settings(const fg_resume *resume, const char *path, const fg_stored_manifest *stored,
                                  fg_error *error) {
    const fg_settings *own = &resume->manifest->settings, *earlier = &stored->settings;
    const char *name = first_difference(stored, own, earlier);
    name = name ? name : first_difference(stored, earlier, own);
    if (!name && count_fits(resume, earlier))
        return FG_OK;
    fg_error advice;
    if (!resume->config->options.resume)
        fg_error_set(&advice, "delete its shards and manifest, or choose another name");
    else if (!name)
        fg_error_set(&advice, "resuming needs the same, or more images whose names have as many digits");
    else if (strcmp(name, "range") == 0 && fg_releases_has(&stored->releases, FG_FIRST_RELEASE))
        fg_error_set(
            &advice,
            "release " FG_FIRST_RELEASE " took a wrong range from some models, which has since been "
            "corrected: delete the shards and their manifest to make them all again, or give --range %s to "
            "go on as before",
            value_of(earlier, name));
    else
        fg_error_set(&advice, "resuming needs the same");
    name = name ? name : "count";
    return FG_FAIL(error, FG_BAD_INPUT, "%s: the earlier run had %s %s, and this one has %s (%s)", path, name,
                   value_of(earlier, name), value_of(own, name), advice.message);
}

/* Names such as a-%d.npy, a-%06d.npy and a_%d.npy have the same manifest. */
static fg_status compare_names(const fg_resume *resume, const char *path, const fg_stored_manifest *earlier,
                               fg_error *error) {
    for (size_t i = 0; i < earlier->entry_count; i++) {
        char own[PATH_MAX], listed[PATH_MAX];
        fg_target_path(resume->target, earlier->entries[i].shard, own);
        fg_path_beside(path, earlier->entries[i].file, listed);
        if (strcmp(own, listed) != 0 && access(listed, F_OK) == 0)
            return FG_FAIL(
                error, FG_BAD_INPUT,
                "%s: lists %s, which would stay beside this run's %s (name the shards as before, or delete "
                "them and their manifest)",
                path, earlier->entries[i].file, fg_path_name(own));
    }
    return FG_OK;
}

static fg_status refuse_mixing(const char *path, const char *name, const char *was, const char *is,
                               fg_error *error) {
    return FG_FAIL(error, FG_BAD_INPUT,
                   "%s: the earlier run had %s %s, and this one has %s, which rounds differently (resume on "
                   "the earlier kind of device, or add --mix-arithmetic)",
                   path, name, was, is);
}

/* Whether a list such as "a + b" holds the item. */
static bool is_listed(const char *list, const char *item) {
    char padded_list[sizeof(fg_setting) + 8], padded_item[sizeof(fg_setting) + 8];
    snprintf(padded_list, sizeof padded_list, "+ %s +", list);
    snprintf(padded_item, sizeof padded_item, "+ %s +", item);
    return strstr(padded_list, padded_item) != NULL;
}

fg_status fg_resume_mix_arithmetic(const fg_resume *resume, const char *path, const char *earlier_arithmetic,
                                   fg_error *error) {
    const char *own = resume->owner->arithmetic;
    if (!resume->config->options.mix_arithmetic)
        return refuse_mixing(path, "arithmetic", earlier_arithmetic, own, error);
    fg_settings *settings = &resume->manifest->settings;
    const char *noted = value_of(settings, "arithmetic");
    if (is_listed(earlier_arithmetic, noted))
        fg_settings_set(settings, "arithmetic", "%s", earlier_arithmetic);
    else if (!is_listed(noted, earlier_arithmetic))
        fg_settings_set(settings, "arithmetic", "%s + %s", earlier_arithmetic, noted);
    return FG_OK;
}

/* Version 1 recorded only the kind of device. */
static fg_status compare_arithmetic(const fg_resume *resume, const char *path, const fg_settings *earlier,
                                    fg_error *error) {
    const fg_output_owner *owner = resume->owner;
    const char *device = value_of(earlier, "device"), *arithmetic = fg_settings_find(earlier, "arithmetic");
    if (arithmetic && strcmp(arithmetic, owner->arithmetic) != 0)
        FG_TRY(fg_resume_mix_arithmetic(resume, path, arithmetic, error));
    if (strcmp(device, owner->device) == 0)
        return FG_OK;
    fg_settings_set(&resume->manifest->settings, "device", "mixed");
    return resume->config->options.mix_arithmetic
               ? FG_OK
               : refuse_mixing(path, "device", device, owner->device, error);
}

static fg_status take_over(fg_resume *resume, const char *path, const fg_stored_manifest *earlier,
                           fg_error *error) {
    const fg_output_owner *owner = resume->owner;
    bool resumes = resume->config->options.resume;
    if (!resumes && earlier->entry_count == 0)
        return FG_OK;
    FG_TRY(compare_settings(resume, path, earlier, error));
    FG_TRY(compare_names(resume, path, earlier, error));
    if (earlier->entry_count > 0 && (resumes || resume->earlier == FG_MANIFEST_OF_VERSION_1))
        FG_TRY(compare_arithmetic(resume, path, &earlier->settings, error));
    const fg_releases *releases = &earlier->releases;
    bool rounds_alike = fg_settings_has(&earlier->settings, "arithmetic", owner->arithmetic) &&
                        releases->count == 1 && fg_releases_has(releases, owner->version);
    /* Every shard will be made again, so the new manifest must not list those that round differently. */
    if (!resumes && resume->earlier == FG_MANIFEST_CURRENT && !rounds_alike)
        return FG_OK;
    resume->manifest->releases = *releases;
    resume->needs_comparing = is_of_first_release(earlier);
    /* A last shard that was short is made again when the run grows. */
    for (const fg_manifest_entry *entry = earlier->entries;
         entry && entry < earlier->entries + earlier->entry_count; entry++)
        if (entry->shard < resume->manifest->shard_count &&
            entry->image_count == fg_shard_plan_range(resume->plan, entry->shard).count)
            resume->manifest->shards[entry->shard] = entry->sum;
    return FG_OK;
}

static fg_status make_manifest(fg_resume *resume, fg_error *error) {
    const fg_output_owner *owner = resume->owner;
    uint64_t shard_count = fg_shard_plan_total_shards(resume->plan);
    fg_manifest *manifest = resume->manifest;
    *manifest = (fg_manifest){owner->settings, .shard_count = shard_count};
    memcpy(manifest->objects, owner->objects, sizeof manifest->objects);
    fg_settings_add(&manifest->settings, "device", "%s", owner->device);
    fg_settings_add(&manifest->settings, "arithmetic", "%s", owner->arithmetic);
    fg_settings_add(&manifest->settings, "count", "%" PRIu64, resume->plan->image_count);
    fg_output_describe(resume->config, resume->target, &manifest->settings);
    FG_TRY(FG_ALLOCATE(manifest->shards, shard_count, "the manifests", error));
    return FG_ALLOCATE(resume->hidden_paths, shard_count, "the manifests", error);
}

void fg_resume_free(fg_resume *resume) {
    for (uint64_t shard = 0; resume->hidden_paths && shard < resume->manifest->shard_count; shard++)
        free(resume->hidden_paths[shard]);
    free(resume->hidden_paths);
}

fg_status fg_resume_read_manifest(fg_resume *resume, fg_error *error) {
    FG_TRY(make_manifest(resume, error));
    char path[PATH_MAX];
    fg_target_manifest_path(resume->target, path);
    resume->earlier = FG_MANIFEST_MISSING;
    if (access(path, F_OK) != 0)
        return FG_OK;
    fg_stored_manifest earlier;
    fg_status status = fg_manifest_read(path, &earlier, error);
    resume->earlier = earlier.version == 0   ? FG_MANIFEST_EMPTIED
                      : earlier.version == 1 ? FG_MANIFEST_OF_VERSION_1
                                             : FG_MANIFEST_CURRENT;
    if (status == FG_OK && resume->earlier != FG_MANIFEST_EMPTIED)
        status = take_over(resume, path, &earlier, error);
    fg_stored_manifest_free(&earlier);
    return status;
}
