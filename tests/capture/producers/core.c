/* Makes every call of CORE and CORE2, and prints the depths that it is given. */
#include "prelude.h"

static nvtxDomainHandle_t camera, lidar;

static void *work(void *range) {
    nvtxNameOsThreadW((uint32_t)gettid(), L"wörker");
    printf("%d ", nvtxRangePushA("on worker"));
    nvtxDomainRangeEnd(camera, *(nvtxRangeId_t *)range);
    printf("%d ", nvtxRangePop());
    return NULL;
}

static void mark_payloads(void) {
    nvtxMarkEx(NAMED("u64", .payloadType = 1, .payload.ullValue = UINT64_MAX));
    nvtxMarkEx(NAMED("i64", .payloadType = 2, .payload.llValue = INT64_MIN));
    nvtxMarkEx(NAMED("f64", .payloadType = 3, .payload.dValue = 0.1));
    nvtxMarkEx(NAMED("u32", .payloadType = 4, .payload.uiValue = 4000000000));
    nvtxMarkEx(NAMED("i32", .payloadType = 5, .payload.iValue = -7));
    nvtxMarkEx(NAMED("f32", .payloadType = 6, .payload.fValue = 1.5F));
}

static void mark_categories(void) {
    nvtxNameCategoryA(1, "io");
    nvtxNameCategoryW(2, L"wide io");
    nvtxDomainNameCategoryA(camera, 1, "sensor");
    nvtxDomainNameCategoryW(camera, 2, L"wide sensor");
    for (uint32_t number = 1; number <= 3; number++) {
        nvtxMarkEx(NAMED("category", .category = number));
        nvtxDomainMarkEx(camera, NAMED("category", .category = number));
    }
}

int main(void) {
    nvtxInitialize(NULL);
    camera = nvtxDomainCreateA("Camera");
    lidar = nvtxDomainCreateW(L"Lidar 2");
    nvtxNameOsThreadA((uint32_t)gettid(), "boss");
    nvtxDomainResourceDestroy(nvtxDomainResourceCreate(
        camera, &(nvtxResourceAttributes_t){NVTX_VERSION,
                                            NVTX_RESOURCE_ATTRIB_STRUCT_SIZE,
                                            NVTX_RESOURCE_TYPE_GENERIC_POINTER,
                                            {&camera},
                                            NVTX_MESSAGE_TYPE_ASCII,
                                            {"a buffer"}}));

    printf("%d ", nvtxRangePushA("outer"));
    printf("%d ", nvtxRangePushW(L"wide"));
    printf("%d ", nvtxRangePushEx(NAMED("red", .colorType = NVTX_COLOR_ARGB, .color = 0xFFFF0000)));
    nvtxMarkA("caméra");
    nvtxMarkW(L"wide mark");
    mark_payloads();
    mark_categories();
    printf("%d ", nvtxRangePop());
    printf("%d ", nvtxRangePop());

    /* Two domains' ranges cross. */
    nvtxStringHandle_t grab = nvtxDomainRegisterStringA(camera, "grab");
    nvtxStringHandle_t sweep = nvtxDomainRegisterStringW(lidar, L"sweep");
    printf("%d ",
           nvtxDomainRangePushEx(camera, ATTRIBUTES(.messageType = 3, .message.registered = grab)));
    printf("%d ",
           nvtxDomainRangePushEx(lidar, ATTRIBUTES(.messageType = 3, .message.registered = sweep)));
    printf("%d ", nvtxDomainRangePop(camera));
    nvtxDomainMarkEx(lidar, ATTRIBUTES(.messageType = 2, .message.unicode = L"between"));
    printf("%d ", nvtxDomainRangePop(lidar));

    nvtxRangeId_t first = nvtxRangeStartA("first"), second = nvtxRangeStartW(L"second");
    nvtxRangeId_t third = nvtxRangeStartEx(NAMED("third", .payloadType = 2, .payload.llValue = 3));
    nvtxRangeId_t moved = nvtxDomainRangeStartEx(camera, NAMED("moved"));
    assert(first && second && third && moved && first != second && second != third);
    nvtxRangeEnd(second);
    nvtxRangeEnd(first);
    in_thread(work, &moved);
    nvtxRangeEnd(third);
    printf("%d\n", nvtxRangePop());
    nvtxDomainDestroy(camera);
    nvtxDomainDestroy(lidar);
}
