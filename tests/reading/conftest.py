import signal

import pytest
from support.programs import Programs

# Two processes and several threads and tasks fill more than the ring, and are then killed.
BUSY_SERVICE = """
import asyncio
depth, sent = counter(A, "depth", unit="frames"), counter(B, "sent", delta=True, scale=0.5)
def frames(count):
    for number in range(count):
        with span(A, "frame", flow=number, payload={"n": number, "text": "x" * (number % 70)}):
            handle = async_begin(B, "upload", id=number)
            with span(B, f"step {number % 5}", category="work"):
                mark(A, "seen", payload=number / 3)
            depth.sample(number), sent.sample(1.5)
            handle.end("ok")
async def request(number):
    with span(A, "request", flow=f"r{number}"):
        await asyncio.sleep(0)
        async_begin(B, "handover", id=number, shared=True)
async def requests():
    await asyncio.gather(*map(request, range(30)))
begin(A, "serve")
async_begin(B, "session")
frames(int(os.environ["FRAMES"]))
with span(A, "long"):
    in_thread(lambda: frames(40))
    asyncio.run(requests())
    if os.fork() == 0:
        for number in range(25):
            async_end(B, "handover", id=number, shared=True, payload=number)
        frames(40)
        begin(B, "stuck")
        os._exit(0)
    os.wait()
    frames(40)
die()
"""


@pytest.fixture(scope="session")
def recorded(tmp_path_factory):
    """The bytes of two really recorded rings. The second has wrapped."""
    rings = []
    for frames in (60, 1_500):
        with Programs(tmp_path_factory.mktemp("recorded")) as programs:
            settings = {"FRAMES": frames, "TRACEKIT_FILE_SIZE": "256KiB"}
            programs.run(BUSY_SERVICE, returncode=-signal.SIGKILL, **settings)
            rings.append(programs.file.read_bytes())
    return rings
