#include "output/stale_images.h"

#include "base/allocate.h"
#include "codecs/codec.h"
#include "output/shard_metadata.h"

#include <dirent.h>
#include <stdio.h>

/* What becomes of the images within one record's numbers. */
typedef struct {
    bool some_stay, some_are_replaced;
    char example[FG_IMAGE_NAME_BYTES]; /* one that stays */
} fate;

typedef struct {
    const fg_output_config *config;
    const fg_output_owner *owner;
    const fg_shard_plan *plan;
    const fg_target *target;
    char folder[PATH_MAX];
    fg_range positions; /* of the images that this run puts there */

    fg_run_record own, *records; /* shards have none */
    fate *fates;
    size_t record_count;
} folder_search;

fg_status fg_find_image_path(const fg_output_config *config, const fg_output_owner *owner, uint64_t position,
                             char path[FG_IMAGE_NAME_BYTES], fg_error *error) {
    int32_t label = 0;
    if (config->options.class_folders)
        FG_TRY(owner->find_label(owner->context, position, &label, error));
    fg_output_image_path(config, position, label, path);
    return FG_OK;
}

/* The endings that torchvision and the FID tools read. */
static bool is_image(const char *name) {
    static const char *const endings[] = {".png", ".jpg", ".jpeg", ".bmp",  ".webp", ".gif",
                                          ".ppm", ".pgm", ".tif",  ".tiff", ".apng"};
    for (size_t i = 0; i < FG_LENGTH(endings); i++)
        if (fg_path_ends_with(name, endings[i]))
            return true;
    return false;
}

static bool holds(fg_range range, uint64_t number) {
    return number - range.first < range.count;
}

static bool find_position(const fg_selection *numbers, uint64_t number, uint64_t *position) {
    for (const fg_selection_part *part = numbers->parts; part < numbers->parts + numbers->part_count;
         part++) {
        *position = part->position + number - part->indices.first;
        if (holds(part->indices, number))
            return true;
    }
    return false;
}

/* The user has put another of this run's outputs there, such as a sheet. */
static bool is_other_output(const folder_search *search, const char *path) {
    const fg_output_config *config = search->config;
    for (const fg_target *other = config->targets; other < config->targets + config->target_count; other++)
        if (other->digits ? fg_target_has_shard(other, path, fg_shard_plan_total_shards(search->plan))
                          : fg_path_is_same(other->before, path))
            return true;
    return false;
}

/* Whether this run would give the image of that number such a path, for some label. */
static bool has_own_form(const fg_output_config *config, const char *name) {
    static const char digits[] = "0123456789";
    const char *file = fg_path_name(name), *ending = file + strspn(file, digits);
    if (config->options.input_names)
        return strcmp(strrchr(file, '.'), fg_encoding_ending(config->options.encoding)) == 0;
    bool right_folder = config->options.class_folders
                            ? strspn(name, digits) > 0 && strchr(name, '/') == file - 1
                            : name == file;
    return right_folder && ending - file >= fg_output_name_digits(0) &&
           strcmp(ending, fg_encoding_ending(config->options.encoding)) == 0;
}

static bool is_own_record(const folder_search *search, const fg_run_record *record) {
    const fg_run_record *own = &search->own;
    return record->numbers.first == own->numbers.first && record->numbers.count == own->numbers.count &&
           record->image_count == own->image_count;
}

/* Returns whether another job of the array may have made the image. */
static bool note_fate(const folder_search *search, const char *name, uint64_t number, bool is_replaced) {
    bool is_recorded = false;
    for (size_t i = 0; i < search->record_count; i++) {
        const fg_run_record *record = &search->records[i];
        if (record->settings_crc != search->own.settings_crc || !holds(record->numbers, number) ||
            is_own_record(search, record))
            continue;
        fate *noted = &search->fates[i];
        if (!is_replaced && !noted->some_stay)
            snprintf(noted->example, sizeof noted->example, "%.*s", FG_IMAGE_NAME_BYTES - 1, name);
        noted->some_stay |= !is_replaced;
        noted->some_are_replaced |= is_replaced;
        is_recorded = true;
    }
    return is_recorded;
}

static fg_status refuse(const folder_search *search, const char *name, fg_error *error) {
    return FG_FAIL(
        error, FG_BAD_INPUT,
        "%s/: holds images of another run that this one would not replace, such as %s, and a reader "
        "would mix the two (delete them, or choose another folder)",
        search->folder, name);
}

/* `name` is the end of `path` that lies within the folder. */
static fg_status check_image(const folder_search *search, const char *path, const char *name,
                             fg_error *error) {
    const fg_input_names *names = search->config->options.input_names;
    uint64_t number = names ? fg_input_names_find(names, name) : strtoull(fg_path_name(name), NULL, 10),
             position;
    char own[FG_IMAGE_NAME_BYTES] = "";
    bool is_made =
        find_position(&search->config->numbers, number, &position) && holds(search->positions, position);
    if (is_made)
        FG_TRY(fg_find_image_path(search->config, search->owner, position, own, error));
    bool is_replaced = strcmp(own, name) == 0;
    bool is_recorded = has_own_form(search->config, name) && note_fate(search, name, number, is_replaced);
    return is_replaced || (is_recorded && !is_made) || is_other_output(search, path)
               ? FG_OK
               : refuse(search, name, error);
}

/* Looks at every depth, as some readers do. `path` is extended for each entry, and restored. */
static fg_status search_folder(const folder_search *search, char path[PATH_MAX], fg_error *error) {
    DIR *folder = opendir(path);
    size_t length = strlen(path);
    fg_status status = FG_OK;
    for (struct dirent *entry; folder && status == FG_OK && (entry = readdir(folder));) {
        size_t room = PATH_MAX - length;
        if (entry->d_name[0] == '.' || (size_t)snprintf(path + length, room, "/%s", entry->d_name) >= room)
            continue;
        if (entry->d_type != DT_DIR && is_image(entry->d_name))
            status = check_image(search, path, path + strlen(search->folder) + 1, error);
        else if ((entry->d_type == DT_DIR || entry->d_type == DT_UNKNOWN) && !is_other_output(search, path))
            status = search_folder(search, path, error);
    }
    path[length] = '\0';
    if (folder)
        closedir(folder);
    return status;
}

static fg_status search_images(const folder_search *search, fg_error *error) {
    char path[PATH_MAX];
    memcpy(path, search->folder, sizeof path);
    return search_folder(search, path, error);
}

/* The jobs of an array do not overlap. A run that replaces only a part of an earlier one is that run again
 * with fewer images, unless it repeats a job of its own record whose seeds lie between another's. */
static fg_status check_overlaps(const folder_search *search, fg_error *error) {
    for (size_t i = 0; i < search->record_count; i++)
        if (search->records[i].settings_crc == search->own.settings_crc &&
            is_own_record(search, &search->records[i]))
            return FG_OK;
    for (size_t i = 0; i < search->record_count; i++)
        if (search->fates[i].some_stay && search->fates[i].some_are_replaced)
            return refuse(search, search->fates[i].example, error);
    return FG_OK;
}

/* A record of this array whose numbers lie apart is always kept: its job may be about to add its images. */
static void forget_replaced_runs(const folder_search *search) {
    fg_range own = search->own.numbers;
    for (size_t i = 0; i < search->record_count; i++) {
        fg_run_record record = search->records[i];
        bool overlaps = holds(own, record.numbers.first) || holds(record.numbers, own.first);
        if (record.settings_crc != search->own.settings_crc ||
            (overlaps && !search->fates[i].some_stay && !is_own_record(search, &record)))
            fg_run_record_remove(search->folder, record);
    }
}

static fg_status search_with_records(folder_search *search, bool forgets, fg_error *error) {
    search->fates = NULL;
    fg_status status = fg_run_records_read(search->folder, &search->records, &search->record_count, error);
    if (status == FG_OK)
        status = FG_ALLOCATE(search->fates, search->record_count, "the folder's records", error);
    if (status == FG_OK)
        status = search_images(search, error);
    if (status == FG_OK)
        status = check_overlaps(search, error);
    if (status == FG_OK && forgets)
        forget_replaced_runs(search);
    free(search->records);
    free(search->fates);
    return status;
}

fg_status fg_check_stale_images(const fg_output_config *config, const fg_output_owner *owner,
                                const fg_shard_plan *plan, const fg_target *target, bool forgets,
                                fg_error *error) {
    folder_search search = {config, owner, plan, target,
                            .own = fg_folder_record(config, target, plan->provenance)};
    for (uint64_t shard = 0; shard < fg_shard_plan_total_shards(plan); shard++) {
        fg_target_path(target, shard, search.folder);
        search.positions = fg_shard_plan_range(plan, shard);
        if (target->digits)
            FG_TRY(search_images(&search, error));
    }
    if (target->digits)
        return FG_OK;
    /* A job that ends during the search adds images whose record was not read, so it is searched again. */
    for (size_t known = SIZE_MAX;; known = search.record_count) {
        fg_status status = search_with_records(&search, forgets, error);
        if (status != FG_BAD_INPUT || search.record_count == known)
            return status;
    }
}
