import json
import os
import signal
import subprocess

import pytest
from support.programs import hear

from tracekit.cli import main


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    """Runs a command in this process, which is much quicker, and returns its `out` and `err`."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, returncode=0):
        handlers = {n: signal.getsignal(n) for n in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)}
        with pytest.raises(SystemExit) as exit:
            main(list(map(str, arguments)))
        for number, handler in handlers.items():
            signal.signal(number, handler)
        captured = capsys.readouterr()
        assert exit.value.code == returncode, captured.err
        return captured

    return run


@pytest.fixture
def status(cli):
    def read(file="trace.bin"):
        done = cli("status", file, "--json")
        assert not done.err
        return json.loads(done.out)

    return read


@pytest.fixture
def service(programs):
    """Starts a program that runs `code`, and then each line that its `do` is given."""

    def start(code="mark(A, 'started')", **variables):
        process = programs.start(
            f"import textwrap\nexec(textwrap.dedent({code!r}))\n"
            "say(None)\n"
            "for line in sys.stdin:\n"
            "    answer = None\n"
            "    exec(json.loads(line))\n"
            "    say(answer)\n",
            **variables,
        )

        def do(statement):
            print(json.dumps(statement), file=process.stdin, flush=True)
            return hear(process)

        process.do = do
        hear(process)
        return process

    return start


@pytest.fixture
def on_small_disk(tmp_path):
    """Wraps a command so that it sees a tmpfs of its own at the folder `disk`."""
    (tmp_path / "disk").mkdir()

    def wrap(size, command):
        unshare = ["unshare", "--mount", *(["--map-root-user"] if os.geteuid() else [])]
        mount = f'mount -t tmpfs -o size={size} tracekit "$0" && exec "$@"'
        return [*unshare, "sh", "-c", mount, tmp_path / "disk", *command]

    if subprocess.run(wrap("1m", ["true"]), capture_output=True).returncode:
        pytest.skip("cannot mount a tmpfs here")
    return wrap
