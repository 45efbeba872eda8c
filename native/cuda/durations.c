/* The counter NAME.gpu_time of each range's name. Counters last for ever and the program needs some
 * too, so names that are made up on the fly get only a share of them. */
#include "gpu.h"

#define SUFFIX ".gpu_time"

enum { MAX_NAMES = TK_MAX_COUNTERS / 4, TABLE_SIZE = 2 * MAX_NAMES };

/* Entries are added under the lifecycle lock, and read with none. */
static struct entry {
    uint64_t key;
    tk_counter_t counter;
} table[TABLE_SIZE];
static uint32_t name_count;

/* The key's entry, or the empty one where it belongs. */
static struct entry *place_of(uint64_t key) {
    for (uint64_t at = key >> 1;; at++) {
        uint64_t found = LOAD_ACQUIRE(table[at % TABLE_SIZE].key);
        if (!found || found == key) return &table[at % TABLE_SIZE];
    }
}

static COLD void add(uint64_t key, const struct call *call, struct text stem) {
    char name[TK_NAME_BYTES + 1];
    memcpy(name, stem.bytes, stem.size);
    memcpy(name + stem.size, SUFFIX, sizeof SUFFIX);
    tk_counter_attrs attrs = TK_COUNTER_ATTRS_INIT;
    attrs.level = call->level;
    attrs.unit = "ns";
    lifecycle_lock();
    struct entry *entry = place_of(key);
    if (!entry->key && name_count < MAX_NAMES) {
        entry->counter =
            tk_core_counter(call->channel, (struct text){name, stem.size + strlen(SUFFIX)}, &attrs);
        STORE(name_count, name_count + 1);
        STORE_RELEASE(entry->key, key);
    }
    lifecycle_unlock();
}

tk_counter_t duration_counter(const struct call *call) {
    struct text stem = {call->name.bytes, text_cut(call->name, TK_NAME_BYTES - strlen(SUFFIX))};
    uint64_t key = name_key(call->channel, fold(text_hash(stem), call->level));
    struct entry *entry = place_of(key);
    if (LOAD_ACQUIRE(entry->key) != key && LOAD(name_count) < MAX_NAMES) {
        add(key, call, stem);
        entry = place_of(key);
    }
    if (LOAD_ACQUIRE(entry->key) == key) return entry->counter;
    tk_core_lost(LOST_TOO_MANY_COUNTERS, 1);
    return NULL;
}
