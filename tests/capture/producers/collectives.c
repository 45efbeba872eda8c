/* Uses the extensions as NCCL does: static ids, an enum, a payload among a push's attributes, and a
 * pop that brings one. */
#include "prelude.h"

enum { REDUCTION = NVTX_PAYLOAD_SCHEMA_ID_STATIC_START, ALL_REDUCE, INIT };
struct all_reduce {
    size_t bytes;
    int operation;
};
struct init {
    int rank, ranks;
};

static void describe(nvtxDomainHandle_t domain, uint64_t id, size_t size,
                     const nvtxPayloadSchemaEntry_t entries[2]) {
    nvtxPayloadSchemaAttr_t schema = {
        NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_TYPE | NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_ENTRIES |
            NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_NUM_ENTRIES |
            NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_STATIC_SIZE | NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_SCHEMA_ID,
        .type = NVTX_PAYLOAD_SCHEMA_TYPE_STATIC,
        .entries = entries,
        .numEntries = 2,
        .payloadStaticSize = size,
        .schemaId = id};
    assert(nvtxPayloadSchemaRegister(domain, &schema) == id);
}

int main(void) {
    nvtxDomainHandle_t nccl = nvtxDomainCreateA("NCCL");
    assert(nvtxDomainIsEnabled(nccl));
    nvtxPayloadEnumAttr_t reduction = {
        NVTX_PAYLOAD_ENUM_ATTR_FIELD_ENTRIES | NVTX_PAYLOAD_ENUM_ATTR_FIELD_NUM_ENTRIES |
            NVTX_PAYLOAD_ENUM_ATTR_FIELD_SIZE | NVTX_PAYLOAD_ENUM_ATTR_FIELD_SCHEMA_ID,
        .entries = (nvtxPayloadEnum_t[]){{"Sum", 0}, {"Max", 2}}, .numEntries = 2,
        .sizeOfEnum = sizeof(int), .schemaId = REDUCTION};
    assert(nvtxPayloadEnumRegister(nccl, &reduction) == REDUCTION);
    describe(nccl, ALL_REDUCE, sizeof(struct all_reduce),
             (nvtxPayloadSchemaEntry_t[]){
                 {0, TYPE(SIZE), "Message size"},
                 {0, REDUCTION, "Operation", .offset = offsetof(struct all_reduce, operation)}});
    describe(nccl, INIT, sizeof(struct init),
             (nvtxPayloadSchemaEntry_t[]){{0, TYPE(INT), "Rank"}, {0, TYPE(INT), "Ranks"}});

    struct init init = {3, 8};
    nvtxDomainRangePushEx(nccl, NAMED("ncclCommInitRank"));
    nvtxRangePopPayload(nccl, PAYLOAD(INIT, init), 1);

    struct all_reduce call = {4096, 2};
    nvtxDomainRangePushEx(nccl, NAMED("ncclAllReduce", EXTENDED(PAYLOAD(ALL_REDUCE, call), 1)));
    nvtxDomainRangePop(nccl);

    uint64_t queued = COUNTER(nccl, .schemaId = TYPE(INT64), .name = "queued");
    uint64_t load = COUNTER(nccl, .schemaId = TYPE(DOUBLE), .name = "load");
    nvtxCounterSampleInt64(nccl, queued, -5);
    nvtxCounterSampleFloat64(nccl, load, 0.25);
}
