"""What the checks on a physical GPU share with its benchmark. Only child processes touch CUDA."""

import functools
import subprocess
import sys

PROBES = {
    "cupy": "print(cupy.cuda.runtime.getDeviceProperties(0)['name'].decode())",
    "torch": "print(torch.cuda.get_device_name(0))",
}

# Gives a program `stream`, and `spin(ns)`: a kernel of that length on the current stream.
CUPY_PRELUDE = '''\
import statistics, cupy, numpy
US, MS = 1000, 1_000_000
_kernel = cupy.RawKernel("""
    extern "C" __global__ void spin(unsigned long long length) {
        unsigned long long start, now;
        asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
        do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
        while (now - start < length);
    }""", "spin")
def spin(length): _kernel((1,), (1,), (numpy.uint64(length),))
stream = cupy.cuda.Stream(non_blocking=True)
with stream: spin(US)
stream.synchronize()
'''


@functools.cache
def device_name(framework):
    """None unless the framework is installed and finds a GPU."""
    command = [sys.executable, "-c", f"import {framework}; {PROBES[framework]}"]
    done = subprocess.run(command, capture_output=True, text=True)
    return done.stdout.strip() if done.returncode == 0 else None
