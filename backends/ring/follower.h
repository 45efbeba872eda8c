/* Reading a ring's chunks as they grow: what snapshots, `record` and subscribers share. */
#ifndef TRACEKIT_FOLLOWER_H
#define TRACEKIT_FOLLOWER_H

#include "../../native/core/bridge.h"
#include "internal.h"

/* What has been taken from one of the source's chunks. */
struct progress {
    uint64_t claim;
    uint32_t slots;
    uint32_t events;
    uint32_t place; /* in the current copy, plus 1; 0 if it is not there */
    bool is_complete;
    bool is_wanted_again;
};

struct copy {
    int fd; /* -1 if there is none */
    uint32_t capacity;
    struct file_header header;
    struct chunk_state *states;
    char path[PATH_MAX];
};

struct tk_core_follower {
    int fd;
    char source[PATH_MAX];
    struct file_header header;  /* as of the last scan; the fixed part as first checked */
    struct chunk_state *states; /* likewise */
    struct progress *progress;
    struct slot *chunk;
    uint32_t visited; /* chunks looked at since the last scan */
    uint64_t overwritten_at_start;
    uint64_t taken_then_overwritten;
    uint64_t missed;
    bool was_overtaken; /* a chunk changed hands between the last scan and its reading */
    struct copy copy;
};

struct news {
    uint32_t index;
    uint32_t first_new_slot;
    struct chunk_summary summary;
};

/* Reads the header and the chunk states afresh, and starts a pass from the oldest chunk. */
int follower_scan(struct tk_core_follower *follower, tk_error *error);
/* Loads the next chunk that has news into `follower->chunk`. False at the end of the pass. */
bool follower_next(struct tk_core_follower *follower, struct news *news);
struct chunk_summary follower_load(struct tk_core_follower *follower, uint32_t index);

#endif
