"""The ftrace backend against the real kernel, in an instance of each test's own."""

import os
import textwrap

import pytest
from support.ftrace import Instance
from support.perfetto_importer import Perfetto
from support.programs import by_name


@pytest.fixture
def run(programs, ftrace):
    """The program has `tracing(0 or 1)`, which switches its instance."""

    def run(code):
        switch = ftrace.folder / "tracing_on"
        prelude = f"def tracing(on):\n    with open('{switch}', 'w') as file: file.write(str(on))\n"
        programs.run(prelude + textwrap.dedent(code), **ftrace.variables())
        return ftrace.markers()

    return run


def test_lines_carry_the_pid_the_thread_and_the_rings_time(programs, ftrace, run):
    run("""
        def work():
            with span(A, "detect"): mark(B, "hit")
            async_begin(A, "load").end()
            counter(A, "depth").sample(-3)
        in_thread(work)
    """)
    detect = by_name(programs.read())["detect"]
    pid, lines = detect.pid, ftrace.lines()
    assert [line.text for line in lines] == [
        f"B|{pid}|perception.detect",
        f"I|{pid}|planning.hit",
        f"E|{pid}",
        f"S|{pid}|perception.load|1",
        f"F|{pid}|perception.load|1",
        f"C|{pid}|perception.depth|-3",
    ]
    assert {line.tid for line in lines} == {detect.tid}
    assert detect.start_ns - 20_000 < lines[1].seconds * 1e9 < detect.end_ns + 20_000


def test_a_range_that_another_crosses_is_split(run):
    assert run("""
        begin(A, "a"); begin(B, "b"); end(A, "a"); end(B, "b")
        assert status()["lost"] == {"split": 1}
    """) == ["B|perception.a", "B|planning.b", "E", "E", "B|planning.b", "E"]


def test_counters_are_integers_with_their_scale_and_unit_in_the_name(run):
    assert run("""
        for value in (2.4, 2.5, -2.5, 0.49999999999999994, 2**63 - 1, -2**63, 1e18):
            counter(A, "c").sample(value)
        counter(A, "wait", unit="ms").sample(5)
        counter(A, "wait", unit="s", scale=1e-6).sample(5)
        counter(A, "pages", scale=4096).sample(5)
        for step in (0.4, 0.4, -3): counter(A, "sent", delta=True).sample(step)
    """) == [
        *(f"C|perception.c|{n}" for n in (2, 3, -3, 0, 2**63 - 1, -(2**63), 10**18)),
        "C|perception.wait (ms)|5",
        "C|perception.wait (1e-06 s)|5",
        "C|perception.pages (4096)|5",
        *(f"C|perception.sent|{total}" for total in (0, 1, -2)),
    ]


def test_samples_that_fit_no_integer_are_left_out_and_counted(run):
    assert not run("""
        for value in (float("nan"), float("-inf"), 2**64 - 1, 2**63, 10**30):
            counter(A, "c").sample(value)
        assert status()["lost"] == {"backend_failed": 5}
    """)


def test_the_longest_lines_keep_their_last_field(run):
    lines = run("""
        longest = channel("c" * 63)
        async_begin(longest, "é" * 100_000).end()
        counter(longest, "é" * 100_000, unit="u" * 999, scale=-1.23456789e-300).sample(-2**63)
    """)
    name = "c" * 63 + "." + "é" * 128
    assert lines == [
        f"S|{name}|1",
        f"F|{name}|1",
        f"C|{name} (-1.23456789e-300 {'u' * 63})|{-(2**63)}",
    ]


def test_writing_resumes_with_the_ends_that_are_owed(run):
    assert run("""
        begin(A, "outer"); begin(A, "a"); begin(A, "b")
        tracing(0)
        end(A, "b"); end(A, "a")
        begin(A, "unseen"); mark(A, "lost"); later = async_begin(A, "unseen")
        tracing(1)
        in_thread(lambda: mark(A, "other thread"))
        with span(A, "next"): pass
        end(A, "unseen"); later.end(); end(A, "outer")
        assert status()["lost"] == {"backend_failed": 7}
    """) == [
        *("B|perception.outer", "B|perception.a", "B|perception.b", "I|perception.other thread"),
        *("E", "E", "B|perception.next", "E", "E"),
    ]


@pytest.mark.parametrize("last_step", ["flush(); die()", "pass"])
def test_flush_and_exit_write_the_ends_that_are_owed(programs, ftrace, last_step):
    switch = f"open('{ftrace.folder}/tracing_on', 'wb', 0).write"
    code = f"begin(A, 'a'); {switch}(b'0'); end(A); {switch}(b'1'); {last_step}"
    programs.run(code, returncode=-9 if "die" in last_step else 0, **ftrace.variables())
    assert ftrace.markers() == ["B|perception.a", "E"]


def test_a_forked_child_has_its_own_pid_and_owes_nothing(ftrace, run):
    markers = run("""
        begin(A, "outer"); begin(A, "inner")
        tracing(0); end(A, "inner"); tracing(1)
        if os.fork() == 0:
            mark(A, "child"); end(A, "outer"); os._exit(0)
        os.wait()
        end(A, "outer")
    """)
    assert markers == ["B|perception.outer", "B|perception.inner", "I|perception.child", "E", "E"]
    assert all(line.text.split("|")[1] == str(line.tid) for line in ftrace.lines())


def test_a_worker_that_drops_its_privileges_goes_on_writing(programs, ftrace):
    code = """
        mark(A, "master")
        if os.fork() == 0: os.setuid(65534); mark(A, "worker"); os._exit(0)
        os.wait()
    """
    programs.run(code, **ftrace.variables("ftrace"))
    assert ftrace.markers() == ["I|perception.master", "I|perception.worker"]


def test_errno_survives_a_write_that_fails(programs, ftrace):
    program = programs.compile("""
        #include <errno.h>
        #include <tracekit.h>
        int main(void) {
            errno = EDOM;
            tk_begin(0, "a"), tk_mark(0, "m"), tk_end(0, "a");
            return errno != EDOM;
        }
    """)
    ftrace.set("tracing_on", 0)
    programs.run([program], **ftrace.variables())
    assert programs.read().lost["backend_failed"] == 3


def test_a_daemon_that_closes_every_descriptor_gets_no_lines_in_its_files(programs, ftrace):
    code = """
        mark(A, "before")
        os.closerange(3, 1024)
        files = [open("data", "a") for _ in range(20)]
        mark(A, "lost")
        files += [open("data", "a") for _ in range(600)]
        mark(A, "lost")
        configure(ftrace_path=os.environ["TRACEKIT_FTRACE_PATH"])
        mark(A, "after")
        for file in files: file.write("x"); file.close()
    """
    programs.run(code, **ftrace.variables("ftrace"))
    assert (programs.folder / "data").read_text() == "x" * 620
    assert ftrace.markers() == ["I|perception.before", "I|perception.after"]


def test_a_new_path_gets_no_end_of_a_range_that_began_elsewhere(ftrace, run):
    with Instance() as other:
        first = run(f"""
            begin(A, "old")
            with span(A, "same"): configure(ftrace_path=os.environ["TRACEKIT_FTRACE_PATH"])
            descriptors = os.listdir("/proc/self/fd")
            configure(ftrace_path="{other.folder}")
            assert os.listdir("/proc/self/fd") == descriptors
            with span(A, "new"): pass
            end(A, "old")
        """)
        assert other.markers() == ["B|perception.new", "E"]
    assert first == ["B|perception.old", "B|perception.same", "E"]


def test_a_refused_configure_leaves_the_old_path_in_use(programs, run):
    (programs.folder / "other").touch()
    assert run("""
        mark(A, "before")
        for settings in ({"ftrace_path": "absent"}, {"ftrace_path": "other", "file": "no/ring"}):
            try: configure(**settings)
            except ValueError: mark(A, "refused")
    """) == ["I|perception.before", "I|perception.refused", "I|perception.refused"]


def test_it_finds_the_mounted_tracefs(programs, ftrace):
    programs.run(ftrace.inside(programs.script("mark(A, 'm')")), TRACEKIT_BACKENDS="ftrace")
    assert ftrace.markers() == ["I|perception.m"]


def complaint_of(programs, command=None, **variables):
    """The one line on stderr of a program that must go on recording to its file."""
    script = programs.script("""
        mark(A, "one"); configure(level="debug"); mark(A, "two")
        assert status()["backends"] == ["file"] and "ftrace" in status()["problems"]
    """)
    variables["TRACEKIT_BACKENDS"] = "ftrace,file"
    done = programs.run([*(command or []), *script], quiet=False, **variables)
    assert [mark.name for mark in programs.read().marks()] == ["one", "two"]
    [line] = done.stderr.splitlines()
    return line


def after_mount_command(ftrace, command):
    shell = ["sh", "-c", f'{command} "$0" && exec "$@"', ftrace.mount_point]
    return ftrace.inside(["unshare", "--mount", *shell])


def test_with_no_tracefs_it_says_how_to_mount_one(programs, ftrace):
    line = complaint_of(programs, after_mount_command(ftrace, "umount"))
    assert "tracefs is not mounted; run `mount -t tracefs nodev /sys/kernel/tracing`" in line


def test_a_marker_that_may_not_be_written(programs):
    marker = programs.folder / "trace_marker"
    marker.touch(0o400)
    as_user = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    line = complaint_of(programs, as_user, TRACEKIT_FTRACE_PATH=marker)
    assert f"{marker}: Permission denied; give this user write access" in line


def test_a_missing_marker_is_not_made(programs):
    line = complaint_of(programs, TRACEKIT_FTRACE_PATH=programs.folder)
    assert "trace_marker: No such file or directory; set TRACEKIT_FTRACE_PATH" in line
    assert not (programs.folder / "trace_marker").exists()


def test_a_pipe_is_refused(programs):
    os.mkfifo(programs.folder / "pipe")
    with open(programs.folder / "pipe", "r+b", 0):
        assert "is a pipe or a device" in complaint_of(programs, TRACEKIT_FTRACE_PATH="pipe")


@pytest.mark.outside
def test_perfetto_shows_the_kernels_text_beside_the_scheduler(programs, ftrace):
    code = f"""
        from resource import RUSAGE_THREAD, getrusage
        def control(name, value):
            with open("{ftrace.folder}/" + name, "w") as file: file.write(str(value))
        control("set_event_pid", os.getpid())
        control("events/sched/sched_switch/enable", 1)
        with span(A, "frame"):
            first, second = async_begin(B, "load"), async_begin(B, "load")
            with span(A, 'a"b\\nc|d'):
                before = getrusage(RUSAGE_THREAD).ru_nvcsw
                while getrusage(RUSAGE_THREAD).ru_nvcsw < before + 3: time.sleep(0.002)
            first.end(); mark(A, "caméra😀"); second.end()
            for value in (7, 2.6): counter(A, "wait", unit="ms").sample(value)
        control("tracing_on", 0)
    """
    programs.run(code, **ftrace.variables())
    (programs.folder / "kernel.txt").write_text(ftrace.text(), encoding="utf-8")
    pid = next(programs.read().marks()).pid
    with Perfetto(programs.folder / "kernel.txt") as perfetto:
        assert perfetto.query("""
            select s.name, s.depth, s.dur > 0, t.pid from slice s
            join thread_track on s.track_id = thread_track.id join thread using (utid)
            join process t using (upid) order by s.ts
        """) == [
            ("perception.frame", 0, 1, pid),
            ('perception.a"b?c?d', 1, 1, pid),
            ("perception.caméra😀", 1, 0, pid),
        ]
        loads = perfetto.query("select dur >= 2e6 from slice where name = 'planning.load'")
        assert loads == [(1,), (1,)]
        assert perfetto.query("""
            select name, value from counter join track on track_id = track.id order by ts
        """) == [("perception.wait (ms)", 7), ("perception.wait (ms)", 3)]
        assert perfetto.query(f"""
            select count(*) > 0 from slice, thread_state state join thread using (utid)
            where slice.name glob '*a"b*' and tid = {pid} and state = 'S'
            and state.ts between slice.ts and slice.ts + slice.dur
        """) == [(1,)]
        # Switches between other processes are filtered out, which Perfetto notices under load.
        assert set(dict(perfetto.errors())) <= {"mismatched_sched_switch_tids"}
