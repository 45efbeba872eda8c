command -v chromium >/dev/null || apt_install chromium # shows Perfetto's UI and the report
