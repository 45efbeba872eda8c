apt_install cmake pkg-config mount util-linux
# conda-forge's Nsight Compute carries a whole nsys, which records NVTX with no GPU.
if [ ! -d "$CI_CACHE/nsight" ]; then
    micromamba create --yes --quiet --prefix "$CI_CACHE/nsight" --channel conda-forge --no-deps \
        nsight-compute=2026.1.0 >/dev/null
fi
TRACEKIT_TEST_NSYS=$(echo "$CI_CACHE"/nsight/nsight-compute-*/host/target-linux-*/nsys)
export TRACEKIT_TEST_NSYS
