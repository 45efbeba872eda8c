/* Built twice, with SIDE as left and as right. Each copy has NVTX state of its own. */
#include "prelude.h"

#define JOIN(a, b) a##b
#define FUNCTION(side, verb) JOIN(side, verb)
#define QUOTE(side) #side
#define TEXT(side) QUOTE(side)

void FUNCTION(SIDE, _push)(void) {
    printf("%d ", nvtxRangePushA(TEXT(SIDE)));
    printf("%d ", nvtxDomainRangePushEx(nvtxDomainCreateA("Shared"), NAMED(TEXT(SIDE))));
}

void FUNCTION(SIDE, _pop)(void) {
    printf("%d ", nvtxDomainRangePop(nvtxDomainCreateA("Shared")));
    printf("%d ", nvtxRangePop());
}
