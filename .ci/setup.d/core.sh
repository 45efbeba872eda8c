apt_install build-essential cmake strace qemu-user gcc-aarch64-linux-gnu libc6-dev-arm64-cross
command -v node >/dev/null || apt_install nodejs # runs Perfetto's importer
