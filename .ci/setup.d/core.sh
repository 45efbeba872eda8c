apt_install build-essential strace
command -v node >/dev/null || apt_install nodejs # runs Perfetto's importer
