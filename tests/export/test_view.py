import http.client
import json
import os
import socket
import sys
from urllib.parse import urlsplit

import pytest
from support.perfetto_ui import loaded_page, served_ui
from support.synthetic import Ring

# Never contacted: only its origin matters.
UI = "https://ui.example"


@pytest.fixture
def view(programs):
    """Starts the command on a small trace, and returns its process and its link."""
    ring = Ring()
    main = ring.process("drive").thread()
    main.range("detect", 1_000, 3_000, flow=1)
    main.range("plan", 4_000, 9_000, flow=2)
    ring.write(programs.file)

    def start(*arguments, ui=UI, **variables):
        quiet = dict.fromkeys(["DISPLAY", "WAYLAND_DISPLAY", "BROWSER", "SSH_CONNECTION"])
        command = [sys.executable, "-m", "tracekit", "view", *arguments, "--ui", ui, "--port", "0"]
        process = programs.start(command, **quiet | variables)
        link = process.stdout.readline().strip()
        assert link, process.stderr.read()
        return process, link

    return start


def fetch(link, origin=UI, path=None, method="GET"):
    address = urlsplit(link.partition("?url=")[2])
    connection = http.client.HTTPConnection(address.netloc)
    connection.request(method, path or address.path, headers={"Origin": origin} if origin else {})
    answer = connection.getresponse()
    with answer:
        return answer.status, answer.headers["Access-Control-Allow-Origin"], answer.read()


@pytest.mark.outside
def test_perfetto_s_ui_shows_the_trace(view):
    with served_ui() as ui:
        process, link = view("trace.bin", ui=ui)
        with loaded_page(link) as page:
            shown = page.evaluate("""async () => {
                const rows = await app.trace.engine.query(
                    "select group_concat(name || ' ' || dur) as slices from slice");
                return rows.firstRow({slices: 'str'}).slices;
            }""")
            assert shown == "detect 2000,plan 5000"
            assert "drive 100" in page.inner_text("body")
    assert process.wait() == 0


def test_only_that_file_goes_to_only_that_origin(view, programs):
    process, link = view("trace.bin", "--flow", "2", ui=" HTTPS://UI.example:443/v52/ ")
    assert urlsplit(link.partition("?url=")[2]).hostname == "127.0.0.1"
    for origin in (None, "null", "http://ui.example", "https://ui.example.other"):
        assert fetch(link, origin)[:2] == (403, None)
    for path in ("/", "/trace.json", "/trace.bin"):
        assert fetch(link, path=path)[:2] == (404, None)
    assert fetch(link, method="OPTIONS") == (200, UI, b"")

    status, origin, body = fetch(link)
    assert (status, origin) == (200, UI)
    assert [e["name"] for e in json.loads(body)["traceEvents"] if e["ph"] == "X"] == ["plan"]
    assert process.wait() == 0 and os.listdir(programs.folder) == ["trace.bin"]


def test_a_dumped_file_is_served_as_it_is(view, command, tmp_path):
    command("dump", "trace.bin", "-o", "my trace #1.json.gz")
    _, link = view("my trace #1.json.gz")
    assert fetch(link)[2] == (tmp_path / "my trace #1.json.gz").read_bytes()


def test_over_ssh_it_says_how_to_open_the_trace_elsewhere(view):
    process, link = view("trace.bin", SSH_CONNECTION="yes")
    fetch(link)
    port, advice = urlsplit(link.partition("?url=")[2]).port, process.stderr.read()
    assert f"ssh -N -L {port}:127.0.0.1:{port} " in advice
    assert "Offline, run `tracekit dump trace.bin`, and copy trace.json to" in advice


def test_it_starts_the_user_s_browser(view, tmp_path):
    os.mkfifo(tmp_path / "opened")
    (tmp_path / "browser").write_text('#!/bin/sh\necho "$1" > opened\n')
    (tmp_path / "browser").chmod(0o700)
    _, link = view("trace.bin", BROWSER=tmp_path / "browser")
    assert (tmp_path / "opened").read_text() == link + "\n"


def test_mistakes_get_one_line(view, command):
    def refusal(*arguments, code):
        [line] = command("view", "--no-browser", *arguments, returncode=code).err.splitlines()
        return line

    with socket.create_server(("127.0.0.1", 0)) as busy:
        port = busy.getsockname()[1]
        assert f"cannot serve on port {port}" in refusal("trace.bin", "--port", port, code=1)
    assert "is not a URL" in refusal("trace.bin", "--ui", "ui.example", code=2)
    assert "set TRACEKIT_FILE" in refusal("absent.bin", "--port", 0, code=1)
    assert "absent.json: No such file" in refusal("absent.json", "--port", 0, code=1)
    assert "already converted" in refusal("trace.json", "--last", "1s", code=2)
