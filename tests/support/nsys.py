"""Runs a program under the real Nsight Systems, and reads back the NVTX that it recorded."""

import os
import shutil
import sqlite3
from contextlib import closing
from dataclasses import dataclass

import pytest

KINDS = {34: "mark", 59: "push", 60: "start"}
CATEGORY, THREAD_NAME, DOMAIN = 33, 39, 75
PAYLOAD_COLUMNS = {
    "u64": "uint64Value",
    "i64": "int64Value",
    "f64": "doubleValue",
    "u32": "uint32Value",
    "i32": "int32Value",
    "f32": "floatValue",
    "json": "jsonText",
}
SAMPLES = """
    select nameId, coalesce(intVal, uintVal, floatVal, doubleVal)
    from GENERIC_EVENTS join GENERIC_EVENT_TYPES using (typeId)
    join GENERIC_EVENT_DATA using (genericEventId) order by timestamp
"""


@dataclass
class Event:
    kind: str  # mark, push or start
    name: str
    domain: str | None  # None is the global domain
    start_ns: int
    end_ns: int | None
    pid: int
    tid: int
    end_tid: int
    color: int | None
    category: int | str | None
    payload: int | float | str | None
    payload_type: str | None  # a key of PAYLOAD_COLUMNS
    is_registered: bool


@dataclass
class Report:
    events: list[Event]  # in order of start
    samples: list[tuple[str, int | float]]  # each counter sample's name and value, in order
    thread_names: dict[int, str]  # those given through NVTX, by tid
    stdout: str
    stderr: str


def find_nsys():
    """TRACEKIT_TEST_NSYS, or the nsys on PATH, or None."""
    return shutil.which(os.environ.get("TRACEKIT_TEST_NSYS", "nsys"))


def profile_command(nsys, output):
    """What goes before a command to record its NVTX alone in `output`.nsys-rep."""
    return [
        nsys,
        "profile",
        "-t",
        "nvtx",
        "-s",
        "none",
        "--cpuctxsw=none",
        "-f",
        "true",
        "-o",
        output,
    ]


def _run_nsys(programs, command, variables):
    """Now and then nsys loses its own agent process. That alone is worth another try."""
    for _ in range(3):
        try:
            return programs.run(command, quiet=False, **variables)
        except AssertionError as failure:
            if "Connection to Agent lost" not in str(failure):
                raise
    pytest.fail("nsys lost its agent three times")


def profile(programs, program, *options, **variables):
    """Run Python code or a command, as `programs.run` does, with more `options` for nsys."""
    nsys = find_nsys()
    if nsys is None:
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up("nsys is not on PATH, and TRACEKIT_TEST_NSYS does not name it")
    command = programs.script(program) if isinstance(program, str) else program
    output = programs.folder / "nsys"
    done = _run_nsys(programs, [*profile_command(nsys, output), *options, *command], variables)
    export = ["export", "-t", "sqlite", "--include-json", "true", "-q", "true", "-f", "true"]
    programs.run([nsys, *export, "-o", f"{output}.sqlite", f"{output}.nsys-rep"], quiet=False)
    with closing(sqlite3.connect(f"{output}.sqlite")) as database:
        database.row_factory = sqlite3.Row
        database.text_factory = lambda text: text.decode(errors="replace")
        strings = dict(map(tuple, _rows(database, "StringIds")))
        rows = _rows(database, "NVTX_EVENTS", "start")
        samples = database.execute(SAMPLES).fetchall() if _has(database, "GENERIC_EVENTS") else []

    def text_of(row):
        return strings.get(row["textId"], row["text"])

    return Report(
        events=_events(rows, text_of),
        samples=[(strings[name], value) for name, value in samples],
        thread_names={
            _tid(row["globalTid"]): text_of(row) for row in rows if row["eventType"] == THREAD_NAME
        },
        stdout=done.stdout,
        stderr=done.stderr,
    )


def _has(database, table):
    """nsys leaves out the tables that would be empty."""
    return database.execute("select 1 from sqlite_master where name = ?", [table]).fetchone()


def _rows(database, table, order="rowid"):
    if not _has(database, table):
        return []
    return database.execute(f"select * from {table} order by {order}").fetchall()


def _tid(global_id):
    return global_id & 0xFFFFFF


def _pid(global_id):
    return global_id >> 24 & 0xFFFFFF


def _events(rows, text_of):
    def domain_of(row):
        return _pid(row["globalTid"]), row["domainId"]

    domains = {domain_of(row): text_of(row) for row in rows if row["eventType"] == DOMAIN}
    categories = {
        (domain_of(row), row["category"]): text_of(row)
        for row in rows
        if row["eventType"] == CATEGORY
    }

    def event(row):
        given = ((type_, row[column]) for type_, column in PAYLOAD_COLUMNS.items())
        payload_type, payload = next((pair for pair in given if pair[1] is not None), (None, None))
        return Event(
            kind=KINDS[row["eventType"]],
            name=text_of(row),
            domain=domains.get(domain_of(row)),
            start_ns=row["start"],
            end_ns=row["end"],
            pid=_pid(row["globalTid"]),
            tid=_tid(row["globalTid"]),
            end_tid=_tid(row["endGlobalTid"] or row["globalTid"]),
            color=row["color"],
            category=categories.get((domain_of(row), row["category"]), row["category"]),
            payload=payload % 2**64 if payload_type == "u64" else payload,
            payload_type=payload_type,
            is_registered=row["textId"] is not None,
        )

    return [event(row) for row in rows if row["eventType"] in KINDS]
