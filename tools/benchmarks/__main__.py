"""Run the benchmarks. Each part is a module here whose `run(folder)` yields `harness.Row`s."""

import importlib
import os
import sys
import tempfile
from pathlib import Path

from harness import Skipped, describe_machine

HERE = Path(__file__).parent


def main() -> int:
    parts = sorted(path.stem for path in HERE.glob("[a-z]*.py") if "\ndef run(" in path.read_text())
    if unknown := set(sys.argv[1:]) - set(parts):
        print(f"no such part: {', '.join(unknown)}; there are {', '.join(parts)}", file=sys.stderr)
        return 2
    sys.path.append(str(HERE.parent.parent / "tests"))
    importlib.import_module("tracekit")  # now, since it exports a run that no benchmark may share
    for name in [name for name in os.environ if name.startswith("TRACEKIT_")]:
        if not name.startswith("TRACEKIT_TEST_"):
            del os.environ[name]
    print(describe_machine())
    for part in sys.argv[1:] or parts:
        print(f"\n{part}", flush=True)
        with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
            try:
                for row in importlib.import_module(part).run(Path(folder)):
                    print(f"  {row}", flush=True)
            except Skipped as reason:
                print(f"  skipped: {reason}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
