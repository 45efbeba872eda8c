/* Writing a follower's chunks to a file: snapshots, overrun copies and the parts of a recording.
 *
 * Chunks go in first and the header last, so a copy that is interrupted is readable as far as its
 * header says. */
#include <dirent.h>
#include <errno.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "follower.h"

enum { OVERRUN_COPIES_KEPT = 5, LARGEST_PART_CHUNKS = 1 << 20 };

static int write_at(struct copy *copy, const void *bytes, size_t size, uint64_t offset,
                    tk_error *error) {
    while (size > 0) {
        ssize_t written = pwrite(copy->fd, bytes, size, (off_t)offset);
        if (written < 0) return fail(error, "cannot write %s: %m", copy->path);
        bytes = (const char *)bytes + written;
        size -= (size_t)written;
        offset += (uint64_t)written;
    }
    return 0;
}

static int copy_processes(struct tk_core_follower *follower, tk_error *error) {
    struct copy *copy = &follower->copy;
    struct file_process batch[16];
    for (uint32_t first = 0; first < copy->header.process_count; first += COUNT_OF(batch)) {
        uint32_t count = MIN_OF(copy->header.process_count - first, (uint32_t)COUNT_OF(batch));
        size_t size = count * sizeof batch[0], offset = first * sizeof batch[0];
        if (pread(follower->fd, batch, size, (off_t)(follower->header.processes_offset + offset)) !=
            (ssize_t)size)
            return fail(error, "cannot read %s: it has been truncated", follower->source);
        bool is_used = false;
        for (uint32_t i = 0; i < count; i++) {
            is_used |= batch[i].id != 0;
            if (batch[i].id && is_locked(follower->fd, LOCK_ALIVE + first + i, 1))
                batch[i].flags |= PROCESS_WAS_ALIVE;
        }
        if (is_used && write_at(copy, batch, size, copy->header.processes_offset + offset, error))
            return -1;
    }
    return 0;
}

static int commit(struct tk_core_follower *follower, tk_error *error) {
    struct copy *copy = &follower->copy;
    struct file_header *header = &copy->header;
    /* An owner may have let go of a chunk that has had nothing new. */
    for (uint32_t index = 0; index < follower->header.chunk_count; index++)
        if (follower->progress[index].place)
            copy->states[follower->progress[index].place - 1].claim = follower->states[index].claim;
    header->last_ticket = follower->header.last_ticket;
    header->adjustment = follower->header.adjustment;
    memcpy(header->retired_losses, follower->header.retired_losses, sizeof header->retired_losses);
    header->retired_losses[LOST_RECORD_BEHIND] += follower->missed;
    if (!(follower->header.flags & FILE_IS_COPY)) header->copied_at = clock_monotonic();
    header_seal(header);
    if (copy_processes(follower, error) ||
        write_at(copy, copy->states, header->chunk_count * sizeof *copy->states,
                 header->states_offset, error))
        return -1;
    return write_at(copy, header, sizeof *header, 0, error);
}

/* Takes over `fd`. */
static int begin_copy(struct tk_core_follower *follower, int fd, const char *path,
                      uint32_t capacity, tk_error *error) {
    struct copy *copy = &follower->copy;
    if (fd < 0) return fail(error, "cannot write %s: %m", path);
    if (copy->fd >= 0) close(copy->fd);
    free(copy->states);
    *copy = (struct copy){.fd = fd, .capacity = capacity, .header = follower->header};
    (void)snprintf(copy->path, sizeof copy->path, "%s", path);
    copy->header.flags |= FILE_IS_COPY;
    copy->header.chunk_count = capacity;
    header_lay_out(&copy->header);
    copy->header.chunk_count = 0;
    for (uint32_t index = 0; index < follower->header.chunk_count; index++)
        follower->progress[index].place = 0;

    struct rlimit limit;
    uint64_t largest = copy->header.chunks_offset + (uint64_t)capacity * copy->header.chunk_size;
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && largest > limit.rlim_cur)
        return fail(error, "cannot write %s: it could pass the limit on file size", path);
    struct stat source; /* a copy holds the same secrets */
    if (fstat(follower->fd, &source) == 0) (void)fchmod(fd, (source.st_mode & 0666) | 0600);
    if (!(copy->states = calloc(capacity + 1, sizeof *copy->states)) ||
        ftruncate(fd, (off_t)copy->header.chunks_offset) != 0)
        return fail(error, "cannot write %s: %m", path);
    return 0;
}

/* One pass over the source. Returns 1 if the copy filled up first. */
static int add_news(struct tk_core_follower *follower, tk_error *error) {
    struct copy *copy = &follower->copy;
    struct file_header *header = &copy->header;
    for (struct news news; follower_next(follower, &news);) {
        struct progress *progress = &follower->progress[news.index];
        if (!progress->place && header->chunk_count == copy->capacity) {
            progress->is_wanted_again = true;
            return 1;
        }
        uint32_t place = progress->place ? progress->place : header->chunk_count + 1;
        uint64_t offset = header->chunks_offset + (uint64_t)(place - 1) * header->chunk_size;
        if (write_at(copy, follower->chunk, header->chunk_size, offset, error)) return -1;
        header->chunk_count += !progress->place;
        progress->place = place;
        copy->states[place - 1] = follower->states[news.index];
    }
    return 0;
}

/* Leaves out the chunks that hold nothing of the last `seconds`, except those that list open
 * ranges. */
static void keep_only_last(struct tk_core_follower *follower, double seconds) {
    struct file_header *header = &follower->copy.header;
    uint64_t newest = 0;
    for (uint32_t index = 0; index < follower->header.chunk_count; index++) {
        struct chunk_state *state = &follower->states[index];
        if (state->claim && !state->used_slots)
            state->last_time = follower_load(follower, index).last_time;
        if (state->claim) newest = MAX_OF(newest, state->last_time);
    }
    if (seconds * SECOND >= (double)newest) return;
    header->copied_from = MAX_OF(header->copied_from, newest - (uint64_t)(seconds * SECOND));
    for (uint32_t index = 0; index < follower->header.chunk_count; index++) {
        const struct chunk_state *state = &follower->states[index];
        if (!state->claim || owner_of(state->claim) || state->last_time >= header->copied_from)
            continue;
        follower->progress[index].is_complete = true;
        header->overwritten_until = MAX_OF(header->overwritten_until, state->last_time);
    }
}

static int check_target(const struct tk_core_follower *follower, const char *path,
                        tk_error *error) {
    struct stat source, target;
    if (stat(path, &target) != 0) return 0;
    if (fstat(follower->fd, &source) == 0 && source.st_dev == target.st_dev &&
        source.st_ino == target.st_ino)
        return fail(error, "%s is the trace being copied; give the copy another name", path);
    if (!S_ISREG(target.st_mode)) return fail(error, "%s is not a regular file", path);
    struct file_header header = {0};
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0) return 0;
    bool is_ring = read(fd, &header, sizeof header) > 0 && !(header.flags & FILE_IS_COPY) &&
                   memcmp(header.magic, FORMAT_MAGIC, sizeof header.magic) == 0;
    close(fd);
    return is_ring ? fail(error, "%s is another ring; give the copy another name", path) : 0;
}

static int write_snapshot(struct tk_core_follower *follower, double last_seconds, tk_error *error) {
    if (last_seconds > 0) keep_only_last(follower, last_seconds);
    if (add_news(follower, error) < 0) return -1;
    if (follower->was_overtaken) {
        struct file_header now;
        if (pread(follower->fd, &now, sizeof now, 0) == sizeof now) {
            struct file_header *header = &follower->copy.header;
            header->overwritten_until = MAX_OF(header->overwritten_until, now.overwritten_until);
            header->overwritten_events = now.overwritten_events;
        }
    }
    follower->missed = 0;
    return commit(follower, error);
}

int ring_snapshot(int fd, const char *source, const char *path, double last_seconds,
                  tk_error *error) {
    struct tk_core_follower *follower = ring_follow(fd, source, error);
    if (!follower) return -1;
    char temporary[PATH_MAX + 16];
    (void)snprintf(temporary, sizeof temporary, "%s.part-XXXXXX", path);
    int result = check_target(follower, path, error);
    if (result == 0) result = follower_scan(follower, error);
    if (result == 0) {
        int out = mkostemp(temporary, O_CLOEXEC);
        result = begin_copy(follower, out, path, follower->header.chunk_count, error);
        if (result == 0) result = write_snapshot(follower, last_seconds, error);
        if (result == 0 && rename(temporary, path) != 0)
            result = fail(error, "cannot write %s: %m", path);
        if (result != 0 && out >= 0) unlink(temporary);
    }
    tk_core_follower_close(follower);
    return result;
}

int tk_core_snapshot_file(const char *source, const char *path, double last_seconds,
                          tk_error *error) {
    return ring_snapshot(open(source, O_RDONLY | O_CLOEXEC | O_NONBLOCK), source, path,
                         last_seconds, error);
}

/* Removes the overrun copies numbered up to `obsolete`, and returns the highest number found. */
static unsigned long sweep_overruns(const char *source, unsigned long obsolete) {
    char folder[PATH_MAX], prefix[PATH_MAX + 16];
    (void)snprintf(folder, sizeof folder, "%s", source);
    size_t size = (size_t)snprintf(prefix, sizeof prefix, "%s.overrun.", strrchr(source, '/') + 1);
    unsigned long highest = 0;
    DIR *listing = opendir(dirname(folder));
    for (struct dirent *entry; listing && (entry = readdir(listing));) {
        if (strncmp(entry->d_name, prefix, size) != 0) continue;
        char *end, magic[sizeof FORMAT_MAGIC] = "";
        unsigned long number = strtoul(entry->d_name + size, &end, 10);
        if (*end || number == 0 || number > UINT32_MAX) continue;
        highest = MAX_OF(highest, number);
        int fd = number <= obsolete
                     ? openat(dirfd(listing), entry->d_name, O_RDONLY | O_CLOEXEC | O_NONBLOCK)
                     : -1;
        if (fd < 0) continue;
        if (read(fd, magic, sizeof magic - 1) > 0 && strcmp(magic, FORMAT_MAGIC) == 0)
            unlinkat(dirfd(listing), entry->d_name, 0);
        close(fd);
    }
    if (listing) closedir(listing);
    return highest;
}

int ring_keep_overrun(int fd, const char *source, tk_error *error) {
    if (source[0] != '/') {
        close(fd);
        return fail(error, "the ring has no file to put an overrun copy beside");
    }
    struct stat ring;
    struct statvfs disk;
    /* The copy, and then two rings' room. */
    if (fstat(fd, &ring) == 0 && fstatvfs(fd, &disk) == 0 && disk.f_blocks > 0 &&
        disk.f_bavail * disk.f_frsize < 3 * (uint64_t)ring.st_size) {
        close(fd);
        return fail(error, "too little room beside %s for an overrun copy", source);
    }
    char path[PATH_MAX + 32];
    unsigned long number = sweep_overruns(source, 0) + 1;
    (void)snprintf(path, sizeof path, "%s.overrun.%lu", source, number);
    if (ring_snapshot(fd, source, path, 0, error) != 0) return -1;
    if (number > OVERRUN_COPIES_KEPT) sweep_overruns(source, number - OVERRUN_COPIES_KEPT);
    return 0;
}

int tk_core_follower_start_part(struct tk_core_follower *follower, const char *path, uint64_t size,
                                tk_error *error) {
    struct copy *copy = &follower->copy;
    const struct file_header *source = &follower->header;
    if (check_target(follower, path, error) != 0) return -1;
    uint64_t fixed = 2 * sizeof *source + source->process_count * sizeof(struct file_process);
    uint64_t capacity =
        size > fixed ? (size - fixed) / (source->chunk_size + sizeof *copy->states) : 0;
    if (capacity < 4)
        return fail(error, "%llu KiB is too small for a part of %s", (unsigned long long)size >> 10,
                    follower->source);
    bool is_first = copy->fd < 0;
    uint64_t previous_end = is_first ? 0 : copy->header.copied_at;
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (begin_copy(follower, fd, path, (uint32_t)MIN_OF(capacity, LARGEST_PART_CHUNKS), error))
        return -1;
    /* Events that are in earlier parts are not lost, but a reader of this one alone lacks them. */
    copy->header.overwritten_events = follower->overwritten_at_start;
    if (!is_first) copy->header.overwritten_until = previous_end;
    /* Owned chunks list what is open, so that each part stands alone, room permitting. */
    uint32_t again = 0;
    for (uint32_t index = 0; index < source->chunk_count && again < copy->capacity / 2; index++) {
        if (!owner_of(follower->progress[index].claim)) continue;
        follower->progress[index].is_wanted_again = true;
        again++;
    }
    return commit(follower, error);
}

int tk_core_follower_record(struct tk_core_follower *follower, tk_error *error) {
    uint64_t missed = follower->missed;
    if (follower_scan(follower, error) != 0) return -1;
    struct file_header *header = &follower->copy.header;
    if (follower->missed > missed)
        header->overwritten_until =
            MAX_OF(header->overwritten_until, follower->header.overwritten_until);
    int result = add_news(follower, error);
    return commit(follower, result < 0 ? NULL : error) ? -1 : result;
}
