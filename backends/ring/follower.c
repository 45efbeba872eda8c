#include "follower.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static bool read_at(int fd, void *out, size_t size, uint64_t offset) {
    errno = ENODATA;
    return pread(fd, out, size, (off_t)offset) == (ssize_t)size;
}

static int read_header(struct tk_core_follower *follower, tk_error *error) {
    struct file_header *header = &follower->header;
    struct stat status;
    if (fstat(follower->fd, &status) != 0 || pread(follower->fd, header, sizeof *header, 0) < 0)
        return fail(error, "cannot read %s: %m", follower->source);
    if (status.st_size == 0) return fail(error, "%s is empty", follower->source);
    if (memcmp(header->magic, FORMAT_MAGIC, sizeof header->magic) != 0)
        return fail(error, "%s is not a tracekit trace", follower->source);
    if (header_is_sound(header, (uint64_t)status.st_size)) return 0;
    return fail(error, "%s is cut, damaged or of another format version (%u.%u); try tracekit dump",
                follower->source, header->major, header->minor);
}

struct tk_core_follower *ring_follow(int fd, const char *source, tk_error *error) {
    struct tk_core_follower *follower = fd < 0 ? NULL : calloc(1, sizeof *follower);
    if (!follower) {
        fail(error, "cannot read %s: %m", source);
        if (fd >= 0) close(fd);
        return NULL;
    }
    follower->fd = fd;
    follower->copy.fd = -1;
    (void)snprintf(follower->source, sizeof follower->source, "%s", source);
    if (read_header(follower, error) == 0) {
        follower->overwritten_at_start = follower->header.overwritten_events;
        follower->visited = follower->header.chunk_count;
        follower->states = calloc(follower->header.chunk_count + 1, sizeof *follower->states);
        follower->progress = calloc(follower->header.chunk_count + 1, sizeof *follower->progress);
        follower->chunk = malloc(follower->header.chunk_size);
        if (follower->states && follower->progress && follower->chunk) return follower;
        fail(error, "no memory to read %s", source);
    }
    tk_core_follower_close(follower);
    return NULL;
}

struct tk_core_follower *tk_core_follow_file(const char *path, tk_error *error) {
    return ring_follow(open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK), path, error);
}

void tk_core_follower_close(struct tk_core_follower *follower) {
    close(follower->fd);
    if (follower->copy.fd >= 0) close(follower->copy.fd);
    free(follower->copy.states);
    free(follower->states);
    free(follower->progress);
    free(follower->chunk);
    free(follower);
}

/* The header is read first. A claimer changes the state and then the header's count, so the count
 * may lag what is seen here but never leads it, and no miss is reported that did not happen. */
int follower_scan(struct tk_core_follower *follower, tk_error *error) {
    struct file_header *header = &follower->header;
    size_t changing = offsetof(struct file_header, last_ticket);
    if (!read_at(follower->fd, (char *)header + changing, sizeof *header - changing, changing) ||
        !read_at(follower->fd, follower->states, header->chunk_count * sizeof *follower->states,
                 header->states_offset))
        return fail(error, "cannot read %s: it has been truncated (%m)", follower->source);
    for (uint32_t index = 0; index < header->chunk_count; index++) {
        struct progress *progress = &follower->progress[index];
        uint64_t claim = follower->states[index].claim;
        if (ticket_of(claim) != ticket_of(progress->claim)) {
            follower->taken_then_overwritten += progress->events;
            *progress = (struct progress){0};
        }
        progress->claim = claim;
    }
    uint64_t overwritten = header->overwritten_events - follower->overwritten_at_start;
    if (overwritten > follower->taken_then_overwritten)
        follower->missed = MAX_OF(follower->missed, overwritten - follower->taken_then_overwritten);
    follower->visited = 0;
    follower->was_overtaken = false;
    return 0;
}

struct chunk_summary follower_load(struct tk_core_follower *follower, uint32_t index) {
    const struct file_header *header = &follower->header;
    uint64_t offset = header->chunks_offset + (uint64_t)index * header->chunk_size;
    if (!read_at(follower->fd, follower->chunk, header->chunk_size, offset))
        memset(follower->chunk, 0, header->chunk_size);
    return chunk_summarise(follower->chunk, header->chunk_size / sizeof(struct slot),
                           ticket_of(follower->states[index].claim));
}

bool follower_next(struct tk_core_follower *follower, struct news *news) {
    uint32_t count = follower->header.chunk_count;
    while (follower->visited < count) {
        uint32_t index = (uint32_t)((follower->header.last_ticket + follower->visited++) % count);
        struct progress *progress = &follower->progress[index];
        struct chunk_state *state = &follower->states[index];
        if (!ticket_of(state->claim) || (progress->is_complete && !progress->is_wanted_again))
            continue;
        struct chunk_summary summary = follower_load(follower, index);
        uint64_t ticket_inside = follower->chunk[0].value;
        if (summary.valid_slots < MAX_OF(state->used_slots, 1)) {
            struct chunk_state now = {0};
            read_at(follower->fd, &now, sizeof now,
                    follower->header.states_offset + index * sizeof now);
            bool is_replaced = ticket_of(now.claim) != ticket_of(state->claim);
            follower->was_overtaken |= is_replaced;
            /* Otherwise it is damaged, and is passed on for the reader to say so. */
            if (is_replaced || !state->used_slots || now.used_slots != state->used_slots) continue;
        }
        /* An owned chunk is looked at again: just after a claim, its state is still the last one's.
         */
        progress->is_complete = state->used_slots && !owner_of(state->claim);
        bool is_damaged = summary.valid_slots == 0 && ticket_inside != ticket_of(state->claim);
        if (summary.valid_slots <= progress->slots && !progress->is_wanted_again &&
            !(is_damaged && progress->is_complete))
            continue;
        *news = (struct news){index, progress->slots, summary};
        progress->slots = summary.valid_slots;
        progress->events = summary.events;
        progress->is_wanted_again = false;
        return true;
    }
    return false;
}

uint64_t tk_core_follower_missed(const struct tk_core_follower *follower) {
    return follower->missed;
}

uint64_t tk_core_follower_ring_id(const struct tk_core_follower *follower) {
    return follower->header.ring_id;
}

uint32_t tk_core_follower_chunk_size(const struct tk_core_follower *follower) {
    return follower->header.chunk_size;
}

bool tk_core_follower_has_writers(const struct tk_core_follower *follower) {
    return is_locked(follower->fd, LOCK_ALIVE, LOCK_ALIVE);
}

static bool is_written_by(const struct slot *slots, uint32_t count, uint64_t process_id) {
    for (uint32_t i = 0; i < count; i++)
        if (slots[i].kind == SLOT_THREAD) return slots[i].value == process_id;
    return false;
}

uint32_t tk_core_follower_take(struct tk_core_follower *follower, uint64_t process_id, char *chunks,
                               uint32_t *first_new_slots, uint32_t capacity) {
    if (follower->visited == follower->header.chunk_count && follower_scan(follower, NULL) != 0)
        return 0;
    uint32_t count = 0, size = follower->header.chunk_size;
    for (struct news news; count < capacity && follower_next(follower, &news);) {
        if (!is_written_by(follower->chunk, news.summary.valid_slots, process_id)) continue;
        memcpy(chunks + (size_t)count * size, follower->chunk, size);
        first_new_slots[count++] = news.first_new_slot;
    }
    return count;
}
