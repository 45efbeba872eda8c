/* An NVTX tool that logs each call, with its arguments, as a line of JSON in NVTX_TOOL_LOG.
 * With no log it only answers. NVTX_TOOL_EXTENSIONS=refuse makes it a tool that has none. */
#define _GNU_SOURCE
#define NVTX_NO_IMPL
#include <fcntl.h>
#include <inttypes.h>
#include <nvtx3/nvToolsExt.h>
#include <nvtx3/nvToolsExtCounters.h>
#include <nvtx3/nvToolsExtSemanticsCounters.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int log_fd = -1;
static uint64_t last_id;
static __thread char line[8192];
static __thread size_t used;

static __attribute__((format(printf, 1, 2))) void add(const char *format, ...) {
    if (log_fd < 0) return;
    va_list arguments;
    va_start(arguments, format);
    used += (size_t)vsnprintf(line + used, sizeof line - used, format, arguments);
    va_end(arguments);
}

/* Bytes above ASCII stay as they are, so that the reader sees whether they are UTF-8. */
static void add_text(const char *key, const char *text) {
    if (!text || log_fd < 0) return;
    add(",\"%s\":\"", key);
    for (const unsigned char *at = (const unsigned char *)text; *at; at++)
        add(*at < ' ' || *at == '"' || *at == '\\' ? "\\u%04x" : "%c", *at);
    add("\"");
}

static void add_real(const char *key, double value) {
    add(",\"%s\":{\"real\":\"%a\"}", key, value);
}

/* The handle of a domain or of a string is a copy of its text. */
static void open_call(const char *call, nvtxDomainHandle_t domain) {
    used = 0;
    if (log_fd >= 0) add("{\"call\":\"%s\",\"pid\":%d,\"tid\":%d", call, getpid(), gettid());
    add_text("domain", (const char *)domain);
}

static void close_call(void) {
    add("}\n");
    if (log_fd >= 0 && write(log_fd, line, used) != (ssize_t)used) abort();
}

static uint64_t close_with_id(uint64_t id) {
    add(",\"id\":%" PRIu64, id);
    close_call();
    return id;
}

static uint64_t new_id(void) {
    return __atomic_add_fetch(&last_id, 1, __ATOMIC_RELAXED);
}

static void open_event(const char *call, nvtxDomainHandle_t domain,
                       const nvtxEventAttributes_t *event) {
    open_call(call, domain);
    if (event->version != NVTX_VERSION || event->size != sizeof *event) add(",\"odd\":true");
    add_text("name", event->message.ascii);
    if (event->messageType == NVTX_MESSAGE_TYPE_REGISTERED) add(",\"registered\":true");
    if (event->colorType == NVTX_COLOR_ARGB) add(",\"color\":%u", event->color);
    if (event->category) add(",\"category\":%u", event->category);
    switch (event->payloadType) {
    case NVTX_PAYLOAD_TYPE_UNSIGNED_INT64:
        return add(",\"u64\":%" PRIu64, event->payload.ullValue);
    case NVTX_PAYLOAD_TYPE_INT64:
        return add(",\"i64\":%" PRId64, event->payload.llValue);
    case NVTX_PAYLOAD_TYPE_DOUBLE:
        return add_real("f64", event->payload.dValue);
    case NVTX_PAYLOAD_TYPE_UNSIGNED_INT32:
        return add(",\"u32\":%u", event->payload.uiValue);
    case NVTX_PAYLOAD_TYPE_INT32:
        return add(",\"i32\":%d", event->payload.iValue);
    case NVTX_PAYLOAD_TYPE_FLOAT:
        return add_real("f32", event->payload.fValue);
    }
}

static void mark(nvtxDomainHandle_t domain, const nvtxEventAttributes_t *event) {
    open_event("mark", domain, event);
    close_call();
}

static int push(nvtxDomainHandle_t domain, const nvtxEventAttributes_t *event) {
    open_event("push", domain, event);
    close_call();
    return NVTX_NO_PUSH_POP_TRACKING;
}

static int pop(nvtxDomainHandle_t domain) {
    open_call("pop", domain);
    close_call();
    return NVTX_NO_PUSH_POP_TRACKING;
}

static nvtxRangeId_t start(nvtxDomainHandle_t domain, const nvtxEventAttributes_t *event) {
    open_event("start", domain, event);
    return close_with_id(new_id());
}

static void end(nvtxDomainHandle_t domain, nvtxRangeId_t id) {
    open_call("end", domain);
    close_with_id(id);
}

static void name_category(nvtxDomainHandle_t domain, uint32_t category, const char *name) {
    open_call("name_category", domain);
    add_text("name", name);
    close_with_id(category);
}

static void name_thread(uint32_t thread, const char *name) {
    open_call("name_thread", NULL);
    add_text("name", name);
    close_with_id(thread);
}

static char *register_string(nvtxDomainHandle_t domain, const char *text) {
    open_call("register_string", domain);
    add_text("name", text);
    close_call();
    return strdup(text);
}

static char *create_domain(const char *name) {
    open_call("create_domain", (nvtxDomainHandle_t)name);
    close_call();
    return strdup(name);
}

static void add_limit(const char *key, int64_t type, nvtxCounterLimit_t limit) {
    if (type == NVTX_COUNTER_LIMIT_I64) add(",\"%s\":%" PRId64, key, limit.i64);
    if (type == NVTX_COUNTER_LIMIT_U64) add(",\"%s\":%" PRIu64, key, limit.u64);
    if (type == NVTX_COUNTER_LIMIT_F64) add_real(key, limit.f64);
}

static uint64_t register_counter(nvtxDomainHandle_t domain, const nvtxCounterAttr_t *counter) {
    open_call("register_counter", domain);
    add_text("name", counter->name);
    add(",\"schema\":%" PRIu64 ",\"scope\":%" PRIu64, counter->schemaId, counter->scopeId);
    const nvtxSemanticsCounter_t *meaning = (const nvtxSemanticsCounter_t *)counter->semantics;
    if (meaning && meaning->header.semanticId == NVTX_SEMANTIC_ID_COUNTERS_V1 &&
        meaning->header.version == NVTX_COUNTER_SEMANTIC_VERSION &&
        meaning->header.structSize == sizeof *meaning) {
        add_text("unit", meaning->unit);
        add(",\"flags\":%" PRIu64 ",\"scale\":[%" PRIu64 ",%" PRIu64 "]", meaning->flags,
            meaning->unitScaleNumerator, meaning->unitScaleDenominator);
        if (meaning->flags & NVTX_COUNTER_FLAG_LIMIT_MIN)
            add_limit("min", meaning->limitType, meaning->min);
        if (meaning->flags & NVTX_COUNTER_FLAG_LIMIT_MAX)
            add_limit("max", meaning->limitType, meaning->max);
    }
    return close_with_id(counter->counterId ?: NVTX_COUNTER_ID_DYNAMIC_START + new_id());
}

static void sample_integer(nvtxDomainHandle_t domain, uint64_t counter, int64_t value) {
    open_call("sample", domain);
    add(",\"i64\":%" PRId64, value);
    close_with_id(counter);
}

static void sample_real(nvtxDomainHandle_t domain, uint64_t counter, double value) {
    open_call("sample", domain);
    add_real("f64", value);
    close_with_id(counter);
}

static void sample_nothing(nvtxDomainHandle_t domain, uint64_t counter, uint8_t reason) {
    open_call("sample", domain);
    add(",\"reason\":%u", reason);
    close_with_id(counter);
}

int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t export_table) {
    const char *log = getenv("NVTX_TOOL_LOG");
    if (log && log_fd < 0) log_fd = open(log, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    const NvtxExportTableCallbacks *callbacks = export_table(NVTX_ETID_CALLBACKS);
    NvtxFunctionTable core, domains;
    unsigned size;
    callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE, &core, &size);
    callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE2, &domains, &size);
    *core[NVTX_CBID_CORE_NameOsThreadA] = (NvtxFunctionPointer)name_thread;
    *domains[NVTX_CBID_CORE2_DomainMarkEx] = (NvtxFunctionPointer)mark;
    *domains[NVTX_CBID_CORE2_DomainRangePushEx] = (NvtxFunctionPointer)push;
    *domains[NVTX_CBID_CORE2_DomainRangePop] = (NvtxFunctionPointer)pop;
    *domains[NVTX_CBID_CORE2_DomainRangeStartEx] = (NvtxFunctionPointer)start;
    *domains[NVTX_CBID_CORE2_DomainRangeEnd] = (NvtxFunctionPointer)end;
    *domains[NVTX_CBID_CORE2_DomainNameCategoryA] = (NvtxFunctionPointer)name_category;
    *domains[NVTX_CBID_CORE2_DomainRegisterStringA] = (NvtxFunctionPointer)register_string;
    *domains[NVTX_CBID_CORE2_DomainCreateA] = (NvtxFunctionPointer)create_domain;
    open_call("initialize", NULL);
    close_call();
    return 1;
}

int InitializeInjectionNvtxExtension(nvtxExtModuleInfo_t *module) {
    if (getenv("NVTX_TOOL_EXTENSIONS")) return 0;
    intptr_t *slots = module->segments->functionSlots;
    if (module->moduleId == NVTX_EXT_COUNTERS_MODULEID) {
        slots[NVTX3EXT_CBID_nvtxCounterRegister] = (intptr_t)register_counter;
        slots[NVTX3EXT_CBID_nvtxCounterSampleInt64] = (intptr_t)sample_integer;
        slots[NVTX3EXT_CBID_nvtxCounterSampleFloat64] = (intptr_t)sample_real;
        slots[NVTX3EXT_CBID_nvtxCounterSampleNoValue] = (intptr_t)sample_nothing;
    }
    return 1;
}
