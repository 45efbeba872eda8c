"""Write the C source of tracekit._bridge, the cffi module, from the library's own headers.

usage: make_bridge.py OUTPUT COMPILER HEADER...
"""

import re
import subprocess
import sys
from pathlib import Path

from cffi import FFI


def declarations(compiler: str, headers: list[str]) -> str:
    """The headers without what cffi cannot read: directives, attributes and inline functions."""
    text = "\n".join(Path(header).read_text(encoding="utf-8") for header in headers)
    text = re.sub(r"^#(include|pragma).*", "", text, flags=re.MULTILINE)
    command = [compiler, "-E", "-P", "-D__attribute__(x)=", "-x", "c", "-"]
    text = subprocess.run(command, input=text, capture_output=True, text=True, check=True).stdout
    return re.sub(r"static inline .*?return value;\s*}", "", text, flags=re.DOTALL)


def main() -> None:
    output, compiler, *headers = sys.argv[1:]
    ffi = FFI()
    ffi.cdef(declarations(compiler, headers))
    ffi.set_source("tracekit._bridge", "".join(f'#include "{header}"\n' for header in headers))
    ffi.emit_c_code(output)


if __name__ == "__main__":
    main()
