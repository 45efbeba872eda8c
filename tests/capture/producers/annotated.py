"""A program on the nvtx package."""

import threading

import nvtx


@nvtx.annotate(domain="Data Loader", category="disk", color="green")
def load(index):
    nvtx.mark("opened", domain="Data Loader", payload=index)


with nvtx.annotate("epoch", payload=0.5):
    load(1)
    request = nvtx.start_range("prefetch", domain="Data Loader")
    thread = threading.Thread(target=lambda: (load(2), nvtx.end_range(request)))
    thread.start()
    thread.join()
    nvtx.push_range("caméra😀")
    nvtx.pop_range()
