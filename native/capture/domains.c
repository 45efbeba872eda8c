/* Domains, which become channels, and the names of their categories. */
#include "capture.h"

#define GLOBAL_CHANNEL "nvtx"

domain_t domain_global(nvtxDomainHandle_t handle) {
    /* Made on first use, so that a program with only named domains gets no idle channel. */
    static uint32_t channel_plus_one;
    if (UNLIKELY(handle)) tk_core_lost(LOST_BAD_CALL, 1);
    if (UNLIKELY(!LOAD_ACQUIRE(channel_plus_one)))
        STORE_RELEASE(channel_plus_one, tk_channel(GLOBAL_CHANNEL) + 1);
    return LOAD(channel_plus_one) - 1;
}

static tk_channel_t channel_for(struct text name) {
    enum { PREFIX_BYTES = sizeof GLOBAL_CHANNEL };
    char prefixed[PREFIX_BYTES + CHANNEL_NAME_BYTES] = GLOBAL_CHANNEL "_";
    char *plain = prefixed + PREFIX_BYTES, *out = plain;
    for (size_t at = 0; at < name.size && out < plain + CHANNEL_NAME_BYTES - 1; at++) {
        char byte = name.bytes[at];
        if (byte >= 'A' && byte <= 'Z') byte += 'a' - 'A';
        bool is_kept = (byte >= 'a' && byte <= 'z') || (byte >= '0' && byte <= '9');
        bool continues_character = (byte & 0xC0) == 0x80;
        if (!continues_character) *out++ = is_kept ? byte : '_';
    }
    if (plain[0] >= 'a' && strcmp(plain, "all") != 0 && strcmp(plain, "none") != 0)
        return tk_channel(plain);
    prefixed[CHANNEL_NAME_BYTES - 1] = '\0';
    return tk_channel(prefixed);
}

/* Names that differ keep their own stacks and ids, even when they come to one channel. */
nvtxDomainHandle_t domain_create(struct text name) {
    if (!name.bytes) {
        tk_core_lost(LOST_BAD_CALL, 1);
        return NULL;
    }
    uint32_t hash = (uint32_t)fold(text_id_extend(TEXT_ID_START, name), 0) | 1;
    uintptr_t bits = (uintptr_t)DOMAIN_TAG << DOMAIN_BITS | (uintptr_t)hash << CHANNEL_BITS;
    return (nvtxDomainHandle_t)(bits | channel_for(name)); // NOLINT(performance-no-int-to-ptr)
}

struct category {
    const char *name;
    uint64_t number; /* the core's */
};

static struct registry categories = {.limit = MAX_REGISTERED};

void category_name(domain_t domain, uint32_t number, struct text name) {
    static struct registry kept; /* the core bounds the names */
    struct details named = {0};
    if (name.bytes)
        tk_core_category(&named, name);
    else
        tk_core_lost(LOST_BAD_CALL, 1);
    if (!named.category_name) return;
    const struct category *category = registry_keep(
        &kept, &(struct category){named.category_name, named.category}, sizeof *category);
    if (category) registry_bind(&categories, domain_key(domain, number), category);
}

void category_set(struct details *details, domain_t domain, uint32_t number) {
    if (number == 0) return;
    const struct category *category = registry_find(&categories, domain_key(domain, number));
    details->flags |= TK_EVENT_CATEGORY;
    details->category = category ? (uint32_t)category->number : number;
    details->category_name = category ? category->name : NULL;
}
