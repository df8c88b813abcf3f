#include "base/files.h"

#include "base/allocate.h"
#include "base/opened_files.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    MIN_MAPPED_BYTES = 1 << 20, /* smaller files go on the heap, where sanitizers see overruns */
};

int fg_write_at(int descriptor, uint64_t offset, const void *data, size_t size) {
    for (size_t done = 0; done < size;) {
        ssize_t written = pwrite(descriptor, (const char *)data + done, size - done, (off_t)(offset + done));
        if (written > 0)
            done += (size_t)written;
        else if (written == 0 || errno != EINTR)
            return written == 0 ? ENOSPC : errno;
    }
    return 0;
}

static const char *scratch_folder(void) {
    const char *folder = getenv("TMPDIR");
    return folder && *folder ? folder : "/tmp";
}

fg_status fg_scratch_open(const char *name, fg_input *scratch, fg_error *error) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/facegen-XXXXXX", scratch_folder());
    int descriptor = mkostemp(path, O_CLOEXEC);
    if (descriptor >= 0)
        unlink(path);
    else /* compute nodes often inherit a $TMPDIR that only the login node has */
        descriptor = memfd_create("facegen", MFD_CLOEXEC);
    if (descriptor < 0)
        return FG_FAIL(error, FG_FAILURE, "%s: cannot make a scratch file in %s: %s", name, scratch_folder(),
                       strerror(errno));
    *scratch = (fg_input){.name = name, .descriptor = descriptor};
    return FG_OK;
}

fg_status fg_scratch_append(fg_input *scratch, const void *data, size_t size, fg_error *error) {
    int cause = fg_write_at(scratch->descriptor, scratch->size, data, size);
    if (cause)
        return FG_FAIL(error, FG_FAILURE, "%s: cannot keep a copy in %s: %s (set TMPDIR to another folder)",
                       scratch->name, scratch_folder(), strerror(cause));
    scratch->size += size;
    return FG_OK;
}

/* Stops once it holds more than the limit. */
static fg_status copy_stream(int stream, uint64_t limit_bytes, fg_input *scratch, fg_error *error) {
    char buffer[1 << 16];
    while (scratch->size <= limit_bytes) {
        ssize_t got = read(stream, buffer, sizeof buffer);
        if (got == 0)
            break;
        if (got > 0)
            FG_TRY(fg_scratch_append(scratch, buffer, (size_t)got, error));
        else if (errno != EINTR)
            return FG_FAIL(error, FG_BAD_INPUT, "%s: cannot read: %s", scratch->name, strerror(errno));
    }
    return FG_OK;
}

static fg_status replace_by_copy(fg_input *input, uint64_t limit_bytes, fg_error *error) {
    fg_input scratch;
    FG_TRY(fg_scratch_open(input->name, &scratch, error));
    fg_status status = copy_stream(input->descriptor, limit_bytes, &scratch, error);
    fg_input_close(input);
    *input = scratch;
    return status;
}

static fg_status refuse_lfs_pointer(const fg_input *input, fg_error *error) {
    static const char pointer[] = "version https://git-lfs";
    char start[sizeof pointer - 1];
    if (input->size < sizeof start)
        return FG_OK;
    FG_TRY(fg_input_read(input, 0, start, sizeof start, error));
    if (memcmp(start, pointer, sizeof start) == 0)
        return FG_FAIL(error, FG_BAD_INPUT,
                       "%s: is a Git LFS pointer, not the file itself (run `git lfs pull`)", input->name);
    return FG_OK;
}

static int64_t modified_ns(const struct stat *info) {
    return (int64_t)((uint64_t)info->st_mtim.tv_sec * 1000000000 + (uint64_t)info->st_mtim.tv_nsec);
}

static fg_status prepare(fg_input *input, bool standard, uint64_t limit_bytes, fg_error *error) {
    struct stat info;
    if (fstat(input->descriptor, &info) != 0)
        return FG_FAIL(error, FG_BAD_INPUT, "%s: cannot read: %s", input->name, strerror(errno));
    FG_TRY(fg_opened_files_add(input->name, &info, error));
    if (standard || S_ISFIFO(info.st_mode)) {
        FG_TRY(replace_by_copy(input, limit_bytes, error));
    } else if (S_ISREG(info.st_mode)) {
        input->size = (uint64_t)info.st_size;
        input->modified_ns = modified_ns(&info);
    } else {
        return FG_FAIL(error, FG_BAD_INPUT, "%s: is a %s (expected a file)", input->name,
                       S_ISDIR(info.st_mode) ? "directory" : "device");
    }
    if (input->size > limit_bytes)
        return FG_FAIL(error, FG_BAD_INPUT, "%s: holds %" PRIu64 " bytes (the limit is %" PRIu64 ")",
                       input->name, input->size, limit_bytes);
    return refuse_lfs_pointer(input, error);
}

fg_status fg_input_open(const char *path, uint64_t limit_bytes, fg_input *input, fg_error *error) {
    *input = (fg_input){0};
    bool standard = strcmp(path, "-") == 0;
    const char *name = standard ? "standard input" : path;
    int descriptor = standard ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0) : open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return FG_FAIL(error, FG_BAD_INPUT, "%s: cannot open: %s", name, strerror(errno));
    *input = (fg_input){.name = name, .descriptor = descriptor};
    fg_status status = prepare(input, standard, limit_bytes, error);
    if (status != FG_OK)
        fg_input_close(input);
    return status;
}

fg_status fg_input_read(const fg_input *input, uint64_t offset, void *data, size_t size, fg_error *error) {
    for (size_t done = 0; done < size;) {
        ssize_t got = pread(input->descriptor, (char *)data + done, size - done, (off_t)(offset + done));
        if (got > 0)
            done += (size_t)got;
        else if (got == 0)
            return FG_FAIL(error, FG_BAD_INPUT, "%s: ends at byte %" PRIu64 " (expected %" PRIu64 " bytes)",
                           input->name, offset + done, offset + size);
        else if (errno != EINTR)
            return FG_FAIL(error, FG_FAILURE, "%s: cannot read: %s", input->name, strerror(errno));
    }
    return FG_OK;
}

fg_status fg_input_check_unchanged(const fg_input *input, fg_error *error) {
    struct stat info;
    if (input->modified_ns == 0)
        return FG_OK;
    if (fstat(input->descriptor, &info) != 0)
        return FG_FAIL(error, FG_FAILURE, "%s: cannot read: %s", input->name, strerror(errno));
    if ((uint64_t)info.st_size != input->size || modified_ns(&info) != input->modified_ns)
        return FG_FAIL(error, FG_BAD_INPUT, "%s: changed while it was being read", input->name);
    return FG_OK;
}

void fg_input_close(fg_input *input) {
    if (input->name)
        close(input->descriptor);
    *input = (fg_input){0};
}

static fg_status load(const fg_input *input, fg_bytes *bytes, fg_error *error) {
    size_t size = (size_t)input->size;
    if (size >= MIN_MAPPED_BYTES) {
        void *mapping = mmap(NULL, size, PROT_READ, MAP_PRIVATE, input->descriptor, 0);
        if (mapping != MAP_FAILED) {
            *bytes = (fg_bytes){mapping, size, true};
            return FG_OK;
        }
    }
    uint8_t *data;
    FG_TRY(FG_ALLOCATE(data, size, input->name, error));
    *bytes = (fg_bytes){data, size, false};
    FG_TRY(fg_input_read(input, 0, data, size, error));
    return fg_input_check_unchanged(input, error);
}

fg_status fg_file_read(const char *path, uint64_t limit_bytes, fg_bytes *bytes, fg_error *error) {
    *bytes = (fg_bytes){0};
    fg_input input;
    FG_TRY(fg_input_open(path, limit_bytes, &input, error));
    fg_status status = load(&input, bytes, error);
    if (status != FG_OK)
        fg_bytes_free(bytes);
    fg_input_close(&input);
    return status;
}

void fg_bytes_free(fg_bytes *bytes) {
    if (bytes->mapped)
        munmap((void *)bytes->data, bytes->size);
    else
        free((void *)bytes->data);
    *bytes = (fg_bytes){0};
}

bool fg_path_ends_with(const char *path, const char *ending) {
    size_t length = strlen(path), ending_length = strlen(ending);
    return length >= ending_length && strcasecmp(path + length - ending_length, ending) == 0;
}

const char *fg_path_name(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

void fg_path_folder(const char *path, char folder[PATH_MAX]) {
    int length = (int)(fg_path_name(path) - path);
    snprintf(folder, PATH_MAX, "%.*s", length > 1 ? length - 1 : 1, length ? path : ".");
}

void fg_path_beside(const char *path, const char *name, char sibling[PATH_MAX]) {
    snprintf(sibling, PATH_MAX, "%.*s%s", (int)(fg_path_name(path) - path), path, name);
}

bool fg_path_is_same(const char *one, const char *other) {
    struct stat found[2];
    return stat(one, &found[0]) == 0 && stat(other, &found[1]) == 0 && fg_is_same_file(&found[0], &found[1]);
}

bool fg_is_folder(const char *path) {
    struct stat info;
    return stat(path, &info) == 0 && S_ISDIR(info.st_mode);
}

bool fg_path_lies_within(const char *path, const char *folder) {
    char existing[PATH_MAX], real[PATH_MAX];
    snprintf(existing, sizeof existing, "%s%s", *path == '/' ? "" : "./", path);
    for (char *slash; !realpath(existing, real); *slash = '\0')
        if (!(slash = strrchr(existing, '/')))
            return false;
    for (char *slash; !fg_path_is_same(real, folder); *slash = '\0')
        if (!(slash = strrchr(real, '/')))
            return false;
    return true;
}
