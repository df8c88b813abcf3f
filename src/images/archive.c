#include "images/archive.h"

#include <archive.h>
#include <archive_entry.h>
#include <locale.h>

enum {
    BLOCK_BYTES = 1 << 16,
};

static fg_status fail(const fg_archive *archive, const char *member, fg_error *error) {
    const char *cause = archive_error_string(archive->reader);
    return FG_FAIL(error, FG_BAD_INPUT, "%s: cannot read %s: %s", archive->path, member,
                   cause ? cause : "it is cut short or damaged");
}

/* A zip is read by its directory alone, so that one which is cut short does not pass for a smaller one. */
fg_status fg_archive_open(const char *path, fg_archive *archive, fg_error *error) {
    *archive = (fg_archive){.path = path, .reader = archive_read_new(), .number = -1};
    struct archive *reader = archive->reader;
    if (!reader || archive_read_support_format_zip_seekable(reader) < ARCHIVE_WARN ||
        archive_read_support_format_tar(reader) < ARCHIVE_WARN ||
        archive_read_support_filter_gzip(reader) < ARCHIVE_WARN ||
        archive_read_support_filter_bzip2(reader) < ARCHIVE_WARN ||
        archive_read_support_filter_xz(reader) < ARCHIVE_WARN ||
        archive_read_support_filter_zstd(reader) < ARCHIVE_WARN)
        return FG_FAIL(error, FG_FAILURE, "out of memory for libarchive");
    if (archive_read_open_filename(reader, path, BLOCK_BYTES) != ARCHIVE_OK)
        return fail(archive, "it as a whole zip or tar", error);
    return FG_OK;
}

/* libarchive also takes the end of the file for the end of a tar. */
static bool lacks_end(struct archive *reader) {
    return (archive_format(reader) & ARCHIVE_FORMAT_BASE_MASK) == ARCHIVE_FORMAT_TAR &&
           archive_filter_bytes(reader, 0) == archive_read_header_position(reader);
}

/* libarchive translates names to the thread's locale, and drops those that the locale cannot spell. */
fg_status fg_archive_next(fg_archive *archive, fg_error *error) {
    static _Atomic(locale_t) utf8;
    if (!utf8)
        utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", (locale_t)0);
    locale_t before = uselocale(utf8);
    struct archive_entry *entry = NULL;
    int result = archive_read_next_header(archive->reader, &entry);
    bool has_entry = result == ARCHIVE_OK || result == ARCHIVE_WARN;
    archive->name = has_entry ? archive_entry_pathname(entry) : NULL;
    archive->is_link = has_entry && (archive_entry_hardlink(entry) || archive_entry_symlink(entry));
    uselocale(before);
    if (result == ARCHIVE_EOF && lacks_end(archive->reader))
        return FG_FAIL(error, FG_BAD_INPUT, "%s: is cut short: it lacks the zeros that end a tar",
                       archive->path);
    if (!archive->name)
        return result == ARCHIVE_EOF ? FG_OK : fail(archive, "the list of its members", error);
    archive->number++;
    archive->size = archive->unread = (uint64_t)archive_entry_size(entry);
    archive->is_folder = archive_entry_filetype(entry) == AE_IFDIR;
    return FG_OK;
}

/* libarchive compares the checksum only when it is asked for more than the member has. */
fg_status fg_archive_read(fg_archive *archive, void *data, size_t size, fg_error *error) {
    char beyond;
    archive->unread -= size;
    if (archive_read_data(archive->reader, data, size) != (la_ssize_t)size ||
        (archive->unread == 0 && archive_read_data(archive->reader, &beyond, 1) != 0))
        return fail(archive, archive->name, error);
    return FG_OK;
}

void fg_archive_close(fg_archive *archive) {
    archive_read_free(archive->reader);
    *archive = (fg_archive){0};
}
