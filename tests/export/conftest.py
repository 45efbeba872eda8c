import pytest
from support.perfetto_timeline import Timeline, export

from tracekit.cli import main


@pytest.fixture(params=[".json", ".pftrace"])
def show(request, tmp_path):
    """Loads a trace in Perfetto, through each timeline format in turn."""
    return lambda trace: Timeline(export(trace, tmp_path / f"timeline{request.param}"))


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs the tracekit command in this process, and returns what it printed."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, returncode=0):
        with pytest.raises(SystemExit) as exit:
            main(list(map(str, arguments)))
        printed = capsys.readouterr()
        assert exit.value.code == returncode, printed.err
        return printed

    return run
