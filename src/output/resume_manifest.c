/* Compares an earlier run's manifest with this run. */
#include "output/resume.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* The settings that are compared in their own ways. */
static bool is_special(const fg_resume *resume, const char *name) {
    return strcmp(name, "count") == 0 || strcmp(name, "device") == 0 || strcmp(name, "arithmetic") == 0 ||
           (strcmp(name, "model") == 0 && resume->earlier == FG_MANIFEST_OF_VERSION_1);
}

/* The name of a setting of `some` that `others` lacks or has otherwise, or NULL. */
static const char *first_difference(const fg_resume *resume, const fg_settings *some,
                                    const fg_settings *others) {
    for (const fg_setting *each = some->items; each < some->items + some->count; each++)
        if (!fg_settings_has(others, each->name, each->value) && !is_special(resume, each->name))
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

static fg_status compare_settings(const fg_resume *resume, const char *path, const fg_settings *earlier,
                                  fg_error *error) {
    const fg_settings *own = &resume->manifest->settings;
    const char *name = first_difference(resume, own, earlier), *advice = "resuming needs the same";
    name = name ? name : first_difference(resume, earlier, own);
    if (!name && !count_fits(resume, earlier)) {
        name = "count";
        advice = "resuming needs the same, or more images whose names have as many digits";
    }
    if (!name)
        return FG_OK;
    return FG_FAIL(error, FG_BAD_INPUT, "%s: the earlier run had %s %s, and this one has %s (%s)", path, name,
                   value_of(earlier, name), value_of(own, name),
                   resume->config->options.resume ? advice
                                                  : "delete its shards and manifest, or choose another name");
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

static fg_status take_over(const fg_resume *resume, const char *path, const fg_stored_manifest *earlier,
                           fg_error *error) {
    const fg_output_owner *owner = resume->owner;
    if (!resume->config->options.resume && earlier->entry_count == 0)
        return FG_OK;
    FG_TRY(compare_settings(resume, path, &earlier->settings, error));
    if (earlier->entry_count > 0 &&
        (resume->config->options.resume || resume->earlier == FG_MANIFEST_OF_VERSION_1))
        FG_TRY(compare_arithmetic(resume, path, &earlier->settings, error));
    /* Every shard will be made again, so the new manifest must not list those that round differently. */
    if (!resume->config->options.resume && resume->earlier == FG_MANIFEST_CURRENT &&
        !fg_settings_has(&earlier->settings, "arithmetic", owner->arithmetic))
        return FG_OK;
    /* A last shard that was short is made again when the run grows. */
    for (const fg_manifest_entry *entry = earlier->entries;
         entry && entry < earlier->entries + earlier->entry_count; entry++)
        if (entry->shard < resume->manifest->shard_count &&
            entry->image_count == fg_plan_shard(resume->plan, entry->shard).count)
            resume->manifest->shards[entry->shard] = entry->sum;
    return FG_OK;
}

static fg_status make_manifest(fg_resume *resume, fg_error *error) {
    const fg_output_owner *owner = resume->owner;
    uint64_t shard_count = fg_plan_total_shards(resume->plan);
    fg_manifest *manifest = resume->manifest;
    *manifest = (fg_manifest){owner->settings, calloc(shard_count, sizeof(fg_checksum)), shard_count};
    fg_settings_add(&manifest->settings, "device", "%s", owner->device);
    fg_settings_add(&manifest->settings, "arithmetic", "%s", owner->arithmetic);
    fg_settings_add(&manifest->settings, "count", "%" PRIu64, resume->plan->image_count);
    fg_output_describe(resume->config, resume->target, &manifest->settings);
    resume->is_hidden = calloc(shard_count, sizeof(bool));
    return manifest->shards && resume->is_hidden
               ? FG_OK
               : FG_FAIL(error, FG_FAILURE, "%s: out of memory", resume->target->name);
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
