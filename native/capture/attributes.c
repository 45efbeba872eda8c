/* From NVTX's event attributes and extended payloads to a call for the core. */
#include "schema.h"

enum { MOST_PAYLOADS = 64 };

struct reading {
    struct event *event;
    domain_t domain;
    bool is_end; /* a begin has been written, so an end's message or colour is only more data */
    bool is_one_payload;
    bool lacks_name;      /* the message may come after the dict is full */
    struct packer packer; /* has a payload once there is a field */
};

static void set_color(struct details *details, uint32_t color) {
    details->flags |= TK_EVENT_COLOR;
    details->color = color;
}

static bool take_as_attribute(struct reading *reading, const struct field *field) {
    struct event *event = reading->event;
    tk_value value = field->value;
    if (role_of(field->entry) == NVTX_PAYLOAD_ENTRY_FLAG_EVENT_MESSAGE &&
        value.type == TK_VALUE_TEXT)
        event->call.name =
            (struct text){memcpy(event->message.bytes, value.as.text, value.size), value.size};
    else if (field->entry->type == NVTX_PAYLOAD_ENTRY_TYPE_COLOR_ARGB)
        set_color(&event->details, (uint32_t)value.as.u64);
    else if (field->entry->type == NVTX_PAYLOAD_ENTRY_TYPE_CATEGORY)
        category_set(&event->details, reading->domain, (uint32_t)value.as.u64);
    else
        return false;
    return true;
}

static bool is_key_taken(const tk_payload *payload, struct text key) {
    /* As MessagePack has it, after a byte that holds a short string's length. */
    char packed[SHORT_NAME_BYTES + 1] = {(char)(key.size < 32 ? 0xA0 | key.size : key.size)};
    memcpy(packed + 1, key.bytes, key.size);
    return memmem(payload->packed, payload->size, packed, key.size + 1);
}

static bool add_field(void *context, const struct field *field) {
    struct reading *reading = context;
    struct event *event = reading->event;
    if (!reading->is_end && take_as_attribute(reading, field)) return true;
    event->details.payload = &event->payload;
    if (field->key.size == 0 && reading->is_one_payload) {
        tk_core_pack(&event->payload, field->value);
        return true;
    }
    if (!reading->packer.payload) reading->packer = tk_core_pack_dict(&event->payload);
    struct text key = field->key.size ? field->key : text_of("value");
    /* Payloads of one schema repeat its keys, and a dict would keep only the last. */
    char numbered[SHORT_NAME_BYTES];
    size_t stem = text_cut(key, sizeof numbered - 2);
    for (char number = '2';
         !reading->is_one_payload && number <= '9' && is_key_taken(&event->payload, key);
         number++) {
        memmove(numbered, key.bytes, stem);
        numbered[stem] = '#';
        numbered[stem + 1] = number;
        key = (struct text){numbered, stem + 2};
    }
    return tk_core_pack_field(&reading->packer, key, field->value) || reading->lacks_name;
}

static void read_payloads(struct reading *reading, const nvtxPayloadData_t *payloads,
                          size_t count) {
    struct event *event = reading->event;
    bool is_whole = count <= MOST_PAYLOADS;
    reading->is_one_payload = count == 1;
    reading->lacks_name = !reading->is_end && event->call.name.size == 0;
    if (count && !payloads) tk_core_lost(LOST_BAD_CALL, 1);
    for (size_t i = 0; payloads && i < MIN_OF(count, MOST_PAYLOADS); i++) {
        const nvtxPayloadData_t *given = &payloads[i];
        struct entry whole;
        if (given->schemaId == NVTX_TYPE_PAYLOAD_SCHEMA_REFERENCED) continue;
        if (given->schemaId == NVTX_TYPE_PAYLOAD_SCHEMA_RAW) {
            add_field(reading, &(struct field){&(struct entry){0}, .value = tk_text("<bytes>")});
        } else if (given->payload && entry_for_type(&whole, reading->domain, given->schemaId)) {
            if (reading->lacks_name && !event->call.name.size && whole.inner && whole.inner->name)
                event->call.name = text_from_string(whole.inner->name);
            is_whole &= decode(&whole, given->payload, given->size, add_field, reading) > 0;
        } else {
            tk_core_lost(LOST_BAD_VALUE, 1);
        }
    }
    if (is_whole) return;
    if (event->details.payload)
        event->payload.truncated = true;
    else
        tk_core_lost(LOST_BAD_VALUE, 1);
}

static tk_value number_of(const nvtxEventAttributes_t *given) {
    switch (given->payloadType) {
    case NVTX_PAYLOAD_TYPE_UNSIGNED_INT64:
        return tk_u64(given->payload.ullValue);
    case NVTX_PAYLOAD_TYPE_INT64:
        return tk_i64(given->payload.llValue);
    case NVTX_PAYLOAD_TYPE_DOUBLE:
        return tk_f64(given->payload.dValue);
    case NVTX_PAYLOAD_TYPE_UNSIGNED_INT32:
        return tk_u32(given->payload.uiValue);
    case NVTX_PAYLOAD_TYPE_INT32:
        return tk_i32(given->payload.iValue);
    case NVTX_PAYLOAD_TYPE_FLOAT:
        return tk_f32(given->payload.fValue);
    default:
        return (tk_value){0};
    }
}

static NOINLINE void read_payload(struct event *event, domain_t domain,
                                  const nvtxEventAttributes_t *given) {
    tk_value number = number_of(given);
    if (number.type != TK_VALUE_NONE) {
        tk_core_pack(&event->payload, number);
        event->details.payload = &event->payload;
    } else if (given->payloadType == NVTX_PAYLOAD_TYPE_EXT && given->reserved0 >= 0) {
        // NOLINTNEXTLINE(performance-no-int-to-ptr)
        const nvtxPayloadData_t *payloads = (const nvtxPayloadData_t *)given->payload.ullValue;
        read_payloads(&(struct reading){event, .domain = domain}, payloads,
                      (size_t)given->reserved0);
    } else {
        tk_core_lost(LOST_BAD_VALUE, 1);
    }
}

static void set_name(struct event *event, struct text name) {
    if (LIKELY(name.bytes))
        event->call.name = name;
    else
        tk_core_lost(LOST_BAD_CALL, 1);
}

/* Every version so far has one layout, and a later one may only add to it. A size of 0 is a program
 * that never filled it in. Of a shorter struct, the fields that lie wholly inside it are read. */
static COLD const nvtxEventAttributes_t *mend(nvtxEventAttributes_t *whole,
                                              const nvtxEventAttributes_t *given) {
    if (given && given->size == 0) return given;
    tk_core_lost(LOST_BAD_CALL, 1);
    size_t size = given ? given->size : 0;
    *whole = (nvtxEventAttributes_t){0};
    if (given) memcpy(whole, given, size);
    whole->messageType = NVTX_MESSAGE_UNKNOWN;
    if (size < offsetof(nvtxEventAttributes_t, messageType)) whole->payloadType = 0;
    if (size < offsetof(nvtxEventAttributes_t, payloadType)) whole->colorType = 0;
    if (size < offsetof(nvtxEventAttributes_t, colorType)) whole->category = 0;
    return whole;
}

static void read_attributes(struct event *event, domain_t domain,
                            const nvtxEventAttributes_t *given) {
    nvtxEventAttributes_t whole;
    if (UNLIKELY(!given || given->size < sizeof whole)) given = mend(&whole, given);
    set_name(event, text_from_message(given->messageType, given->message, &event->message));
    if (!given->category && !given->colorType && !given->payloadType) return;
    event->details = (struct details){0};
    event->call.details = &event->details;
    if (given->colorType == NVTX_COLOR_ARGB) set_color(&event->details, given->color);
    category_set(&event->details, domain, given->category);
    if (given->payloadType != NVTX_PAYLOAD_UNKNOWN) read_payload(event, domain, given);
}

void event_read(struct event *event, domain_t domain, struct source source) {
    switch (source.kind) {
    case FROM_ASCII:
        set_name(event, text_from_ascii(source.data));
        break;
    case FROM_WIDE:
        set_name(event, text_from_wide(source.data, &event->message));
        break;
    case FROM_ATTRIBUTES:
        read_attributes(event, domain, source.data);
        break;
    case FROM_PAYLOADS:
        event->details = (struct details){0};
        event->call.details = &event->details;
        read_payloads(&(struct reading){event, .domain = domain}, source.data, source.count);
    }
}

const tk_payload *ending_read(struct event *storage, domain_t domain, struct source source) {
    storage->details.payload = NULL;
    read_payloads(&(struct reading){storage, domain, .is_end = true}, source.data, source.count);
    return storage->details.payload;
}
