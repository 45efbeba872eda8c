"""These tests need a physical GPU. They skip without one, or fail under tools/gpu-check."""

import os
import textwrap

import pytest
from support.programs import Programs
from support.real_gpu import CUPY_PRELUDE, device_name


class CupyPrograms(Programs):
    def script(self, code):
        return super().script(CUPY_PRELUDE + textwrap.dedent(code))


def require_gpu(framework):
    if device_name(framework) is None:
        is_required = os.environ.get("TRACEKIT_TEST_GPU") == "required"
        (pytest.fail if is_required else pytest.skip)(f"needs {framework} and a GPU")


@pytest.fixture
def with_cupy(tmp_path):
    require_gpu("cupy")
    with CupyPrograms(tmp_path) as programs:
        yield programs


@pytest.fixture
def with_torch(programs):
    require_gpu("torch")
    return programs
