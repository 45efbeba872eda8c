/* What the tool has been told: domains, registered names and the names of categories.
 *
 * No thread waits for another. Two may tell the tool the same thing at once, which is harmless.
 * Nothing is ever taken back, since NVTX cannot unregister a string. */
#include "nvtx.h"

#ifndef TRACEKIT_WITHOUT_NVTX
#include <stdatomic.h>
#include <stdbool.h>
#include <string.h>

/* A name is registered when first seen, which `nsys --nvtx-capture` needs. Once half the room is
 * gone it must be seen twice, so that names made for each request leave room for lasting ones. */
enum { MOST_NAMES = 8192, NAME_SLOTS = 2 * MOST_NAMES, SEEN_SLOTS = 1024 };

static struct {
    struct domain {
        _Atomic(nvtxDomainHandle_t) handle;
        atomic_bool is_made; /* a tool may answer with NULL */
        atomic_bool has_category[TK_MAX_CATEGORIES];
    } domains[TK_MAX_CHANNELS];
    struct name {
        atomic_uint_least64_t key; /* 0 while the slot is free */
        _Atomic(nvtxStringHandle_t) handle;
    } names[NAME_SLOTS];
    atomic_uint name_count;
    atomic_uint_least64_t seen_once[SEEN_SLOTS];
} told;

void nvtx_forget_handles(void) {
    memset(&told, 0, sizeof told);
}

nvtxDomainHandle_t nvtx_domain(tk_channel_t channel) {
    struct domain *domain = &told.domains[channel];
    if (!domain->is_made) {
        nvtxDomainHandle_t none = NULL;
        atomic_compare_exchange_strong(&domain->handle, &none,
                                       nvtxDomainCreateA(tk_channel_name(channel)));
        domain->is_made = true;
    }
    return domain->handle;
}

void nvtx_name_category(const tk_event *event) {
    atomic_bool *is_named =
        &told.domains[event->channel].has_category[event->category % TK_MAX_CATEGORIES];
    if (*is_named) return;
    nvtxDomainNameCategoryA(nvtx_domain(event->channel), event->category, event->category_name);
    *is_named = true;
}

static bool admit(uint64_t key) {
    unsigned count = told.name_count;
    if (count >= MOST_NAMES) return false;
    if (count >= MOST_NAMES / 2 && atomic_exchange(&told.seen_once[key % SEEN_SLOTS], key) != key)
        return false;
    return told.name_count++ < MOST_NAMES;
}

static __attribute__((noinline)) nvtxStringHandle_t register_name(struct name *slot, uint64_t key,
                                                                  const tk_event *event) {
    uint64_t free_key = 0;
    if (!admit(key) || !atomic_compare_exchange_strong(&slot->key, &free_key, key)) return NULL;
    char name[TK_NAME_BYTES + 1];
    tk_clean_text(name, sizeof name, event->name, event->name_size);
    return slot->handle = nvtxDomainRegisterStringA(nvtx_domain(event->channel), name);
}

nvtxStringHandle_t nvtx_registered_name(const tk_event *event) {
    /* A string belongs to one domain. The multiplier is odd, so it loses no bit of the hash. */
    uint64_t key = (event->name_hash + ((uint64_t)event->channel << 32)) * 0x9E3779B97F4A7C15ULL;
    if (key == 0) return NULL;
    for (uint64_t at = key >> 32;; at++) {
        struct name *slot = &told.names[at % NAME_SLOTS];
        uint64_t held = slot->key;
        if (held == key) return slot->handle;
        if (held == 0) return register_name(slot, key, event);
    }
}

#endif
