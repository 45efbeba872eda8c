/* NVTX's counters. Each is a group, and each number in a group's layout is one of tracekit's. */
#include "schema.h"

#include <nvtx3/nvToolsExtSemanticsCounters.h>
#include <stdio.h>
#include <time.h>

enum { MAX_MEMBERS = 64, VALUE_TYPE_BITS = 0xF << 4, INTERPOLATION_BITS = 0xF << 8 };

/* Kept by its bytes, so it has no padding. */
struct group {
    struct entry whole;
    uint64_t sample_size; /* 0 if not all of the layout is understood */
    uint64_t clock;       /* of the times in a batch */
    uint64_t delta_members;
    uint64_t count;
    tk_counter_t members[MAX_MEMBERS];
};

static struct registry groups = {.limit = MAX_REGISTERED};

static bool is_number(const struct field *field) {
    return field->value.type >= TK_VALUE_I64 && field->value.type <= TK_VALUE_F32;
}

static bool is_time(const struct field *field) {
    return role_of(field->entry) == NVTX_PAYLOAD_ENTRY_FLAG_TIMESTAMP;
}

/* An enum is a number only where it has no name, so it cannot keep a place among the members. */
static bool is_member(const struct field *field) {
    return is_number(field) && !is_time(field) && !field->entry->inner;
}

static tk_counter_attrs attrs_for(const struct semantics *semantics) {
    tk_counter_attrs attrs = TK_COUNTER_ATTRS_INIT;
    if (semantics->scale == 0) return attrs;
    uint64_t type = semantics->flags & VALUE_TYPE_BITS;
    uint64_t interpolation = semantics->flags & INTERPOLATION_BITS;
    if (type == NVTX_COUNTER_FLAG_VALUETYPE_DELTA) attrs.flags |= TK_COUNTER_DELTA;
    if (semantics->flags & NVTX_COUNTER_FLAG_NORMALIZE) attrs.flags |= TK_COUNTER_NORMALIZE;
    attrs.time_scope =
        type == NVTX_COUNTER_FLAG_VALUETYPE_DELTA_SINCE_START         ? TK_TIME_SINCE_START
        : interpolation == NVTX_COUNTER_FLAG_INTERPOLATION_SINCE_LAST ? TK_TIME_SINCE_LAST
        : interpolation == NVTX_COUNTER_FLAG_INTERPOLATION_UNTIL_NEXT ? TK_TIME_UNTIL_NEXT
                                                                      : TK_TIME_POINT;
    attrs.unit = text_from_string(semantics->unit).bytes;
    attrs.scale = semantics->scale;
    attrs.min = semantics->min;
    attrs.max = semantics->max;
    return attrs;
}

struct registration {
    struct group group;
    struct semantics semantics;
    struct text name;
    tk_channel_t channel;
};

static bool add_member(void *context, const struct field *field) {
    struct registration *registration = context;
    struct group *group = &registration->group;
    const struct semantics *own = field->semantics;
    if (is_time(field) && own && own->clock) group->clock = own->clock;
    if (!is_member(field)) return true;
    if (group->count == MAX_MEMBERS) return false;

    struct text name = registration->name, key = field->key;
    const struct schema *schema = group->whole.inner;
    bool is_indexed = memchr(key.bytes, '[', key.size);
    if (name.size && schema && schema->count == 1 && !schema->nesting && !is_indexed) key.size = 0;
    char joined[TEXT_BYTES + 1 + SHORT_NAME_BYTES + 1];
    (void)snprintf(joined, sizeof joined, "%.*s%s%.*s", (int)name.size, name.bytes,
                   name.size && key.size && key.bytes[0] != '[' ? "." : "", (int)key.size,
                   key.bytes);
    tk_counter_attrs attrs = attrs_for(own && own->scale != 0 ? own : &registration->semantics);
    if (attrs.flags & TK_COUNTER_DELTA) group->delta_members |= 1ULL << group->count;
    group->members[group->count++] =
        tk_core_counter(registration->channel, text_of(joined), &attrs);
    return true;
}

uint64_t on_counter_register(nvtxDomainHandle_t handle, const nvtxCounterAttr_t *attributes) {
    static struct registry kept = {.limit = MAX_REGISTERED};
    domain_t domain = domain_of(handle);
    struct registration registration = {.channel = channel_of(domain)};
    struct group *group = &registration.group;
    /* A counter with no schema can still be sampled by value. */
    if (!attributes || (attributes->structSize && attributes->structSize < sizeof *attributes) ||
        !entry_for_type(&group->whole, domain,
                        attributes->schemaId ? attributes->schemaId
                                             : NVTX_PAYLOAD_ENTRY_TYPE_INT64)) {
        tk_core_lost(LOST_BAD_CALL, 1);
        return NVTX_COUNTER_ID_NONE;
    }
    registration.name = text_from_ascii(attributes->name ? attributes->name : "");
    semantics_read(&registration.semantics, attributes->semantics);
    group->clock = registration.semantics.clock;
    /* In a dynamic layout, the place of a field among the others changes from sample to sample. */
    if (!group->whole.inner || group->whole.inner->layout == LAYOUT_STATIC)
        group->sample_size = decode(&group->whole, NULL, SIZE_MAX, add_member, &registration);
    if (!group->sample_size || !group->count) tk_core_lost(LOST_NVTX_UNSUPPORTED, 1);

    const struct group *lasting = registry_keep(
        &kept, group, offsetof(struct group, members) + group->count * sizeof(tk_counter_t));
    uint64_t id = id_for(lasting, attributes->counterId);
    return lasting && registry_bind(&groups, domain_key(domain, id), lasting) ? id : 0;
}

/* One sample of a group, as it is being recorded. */
struct sampling {
    struct thread *thread;
    const struct group *group;
    uint64_t time; /* the sample's own, or 0 */
    uint64_t count;
    tk_value values[MAX_MEMBERS];
};

/* False if there is nothing to record: the counter is unknown, counted, or its channel is off. */
static bool sampling_start(struct sampling *sampling, nvtxDomainHandle_t handle, uint64_t id) {
    domain_t domain = domain_of(handle);
    struct thread *thread = sampling->thread = capturing_thread();
    if (!thread || !thread_records(thread, channel_of(domain), TK_LEVEL_INFO)) return false;
    const struct group *group = sampling->group = registry_find(&groups, domain_key(domain, id));
    if (group && group->count) return true;
    tk_core_lost(group ? LOST_NVTX_UNSUPPORTED : LOST_BAD_CALL, 1);
    return false;
}

static bool take_value(void *context, const struct field *field) {
    struct sampling *sampling = context;
    if (is_time(field) && is_number(field)) sampling->time = field->value.as.u64;
    if (is_member(field) && sampling->count < sampling->group->count)
        sampling->values[sampling->count++] = field->value;
    return true;
}

/* False, and counted, if the sample is too short for its layout. */
static bool sampling_read(struct sampling *sampling, const void *values, size_t size) {
    sampling->time = sampling->count = 0;
    if (values) decode(&sampling->group->whole, values, size, take_value, sampling);
    if (sampling->count == sampling->group->count) return true;
    tk_core_lost(LOST_BAD_VALUE, 1);
    return false;
}

static void sample_first(nvtxDomainHandle_t handle, uint64_t id, tk_value value) {
    struct sampling sampling;
    if (sampling_start(&sampling, handle, id))
        tk_core_sample(sampling.thread, sampling.group->members[0], value, 0);
}

void on_sample_integer(nvtxDomainHandle_t handle, uint64_t id, int64_t value) {
    sample_first(handle, id, tk_i64(value));
}

void on_sample_float(nvtxDomainHandle_t handle, uint64_t id, double value) {
    sample_first(handle, id, tk_f64(value));
}

void on_sample(nvtxDomainHandle_t handle, uint64_t id, const void *values, size_t size) {
    struct sampling sampling;
    if (!sampling_start(&sampling, handle, id) || !sampling_read(&sampling, values, size)) return;
    for (uint64_t i = 0; i < sampling.count; i++)
        tk_core_sample(sampling.thread, sampling.group->members[i], sampling.values[i], 0);
}

/* An absolute counter that is unchanged, like one that is unavailable, needs no sample. */
void on_sample_without_value(nvtxDomainHandle_t handle, uint64_t id, uint8_t reason) {
    struct sampling sampling;
    if (!sampling_start(&sampling, handle, id)) return;
    const struct group *group = sampling.group;
    for (uint64_t i = 0; i < group->count; i++)
        if (reason == NVTX_COUNTER_SAMPLE_ZERO ||
            (reason == NVTX_COUNTER_SAMPLE_UNCHANGED && group->delta_members >> i & 1))
            tk_core_sample(sampling.thread, group->members[i], tk_i64(0), 0);
}

int64_t on_timestamp(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * (int64_t)SECOND + now.tv_nsec;
}

static bool is_our_clock(uint64_t clock) {
    return clock == NVTX_TIMESTAMP_TYPE_TOOL_PROVIDED ||
           clock == NVTX_TIMESTAMP_TYPE_CPU_CLOCK_GETTIME_MONOTONIC ||
           clock == NVTX_TIMESTAMP_TYPE_CPP_STEADY_CLOCK;
}

/* The time of a batch's sample, or 0. The header's own names for the two flags overflow an int. */
static uint64_t batch_time(const nvtxCounterBatch_t *batch, uint64_t index, uint64_t count) {
    enum { EACH_ITS_OWN, FIRST_AND_INTERVAL, LAST_AND_INTERVAL };
    const uint64_t *times = (const uint64_t *)batch->timestamps;
    uint64_t style = batch->flags >> 32, given = batch->timestampsSize / sizeof *times;
    if (style == EACH_ITS_OWN) return index < given ? times[index] : 0;
    if (style == FIRST_AND_INTERVAL && given >= 2) return times[0] + index * times[1];
    if (style == LAST_AND_INTERVAL && given >= 2) return times[0] - (count - 1 - index) * times[1];
    return 0;
}

void on_batch(nvtxDomainHandle_t handle, const nvtxCounterBatch_t *batch) {
    struct sampling sampling;
    if (!sampling_start(&sampling, handle, batch ? batch->counterId : NVTX_COUNTER_ID_NONE) ||
        !batch)
        return;
    const struct group *group = sampling.group;
    size_t size = group->sample_size;
    uint64_t count = size ? batch->countersSize / size : 1, now = (uint64_t)on_timestamp();
    if (!size || !batch->counters || !is_our_clock(group->clock)) {
        tk_core_lost(batch->counters ? LOST_NVTX_UNSUPPORTED : LOST_BAD_CALL, count);
        return;
    }
    for (uint64_t index = 0; index < count; index++) {
        if (!sampling_read(&sampling, (const char *)batch->counters + index * size, size)) continue;
        uint64_t time = batch->timestamps ? batch_time(batch, index, count) : sampling.time;
        if (time == 0 || time > now) {
            tk_core_lost(LOST_BAD_VALUE, 1);
            continue;
        }
        for (uint64_t i = 0; i < sampling.count; i++)
            tk_core_sample_at(sampling.thread, group->members[i], sampling.values[i], time);
    }
}
