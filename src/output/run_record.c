#include "output/run_record.h"

#include "base/allocate.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/xattr.h>
#include <unistd.h>

/* The hidden file's name starts so. The attribute's has `attribute_space` before that. */
static const char stem[] = ".facegen-run", attribute_space[] = "user";

enum {
    NAME_BYTES = 128,
};

static void name_record(const char *folder, fg_run_record record, char attribute[NAME_BYTES],
                        char file[PATH_MAX + NAME_BYTES]) {
    snprintf(attribute, NAME_BYTES, "%s%s-%" PRIu32 "-%" PRIu64 "-%" PRIu64 "-%" PRIu64, attribute_space,
             stem, record.settings_crc, record.numbers.first, record.numbers.count, record.image_count);
    snprintf(file, PATH_MAX + NAME_BYTES, "%s/%s", folder, attribute + strlen(attribute_space));
}

int fg_run_record_add(const char *folder, fg_run_record record) {
    char attribute[NAME_BYTES], file[PATH_MAX + NAME_BYTES];
    name_record(folder, record, attribute, file);
    if (setxattr(folder, attribute, "", 0, 0) == 0)
        return 0;
    int descriptor = open(file, O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666);
    return descriptor >= 0 && close(descriptor) == 0 ? 0 : errno;
}

void fg_run_record_remove(const char *folder, fg_run_record record) {
    char attribute[NAME_BYTES], file[PATH_MAX + NAME_BYTES];
    name_record(folder, record, attribute, file);
    (void)removexattr(folder, attribute);
    unlink(file);
}

static bool parse_record(const char *name, fg_run_record *record) {
    if (strncmp(name, stem, strlen(stem)) != 0)
        return false;
    uint64_t fields[4];
    char *rest = (char *)name + strlen(stem);
    for (int i = 0; i < 4; i++) {
        if (*rest != '-')
            return false;
        fields[i] = strtoull(rest + 1, &rest, 10);
    }
    *record = (fg_run_record){(uint32_t)fields[0], {fields[1], fields[2]}, fields[3]};
    return *rest == '\0';
}

static int is_record_file(const struct dirent *entry) {
    fg_run_record record;
    return parse_record(entry->d_name, &record);
}

fg_status fg_run_records_read(const char *folder, fg_run_record **records, size_t *count, fg_error *error) {
    static const char what[] = "the folder's records";
    char *attributes;
    *records = NULL;
    *count = 0;
    FG_TRY(FG_ALLOCATE(attributes, XATTR_LIST_MAX + 1, what, error));
    (void)listxattr(folder, attributes, XATTR_LIST_MAX); /* names, each closed by a zero */
    struct dirent **files = NULL;
    int file_count = scandir(folder, &files, is_record_file, NULL);
    size_t capacity = XATTR_LIST_MAX / strlen(stem) + (size_t)(file_count > 0 ? file_count : 0);
    fg_status status = FG_ALLOCATE(*records, capacity, what, error);
    size_t skipped = strlen(attribute_space);
    for (const char *name = attributes; status == FG_OK && *name; name += strlen(name) + 1)
        *count +=
            strncmp(name, attribute_space, skipped) == 0 && parse_record(name + skipped, *records + *count);
    for (int i = 0; i < file_count; i++) {
        *count += status == FG_OK && parse_record(files[i]->d_name, *records + *count);
        free(files[i]);
    }
    free(files);
    free(attributes);
    return status;
}
