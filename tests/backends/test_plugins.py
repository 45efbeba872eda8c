"""Plug-ins and added backends: what tracekit_backend.h promises them, and how they fail."""

import re
from pathlib import Path

import pytest
from support.programs import REPOSITORY

JOURNAL = Path(__file__).with_name("journal.c")
EXAMPLES = REPOSITORY / "examples" / "native"
STARTED, STOPPED = ["start journal", "thread MainThread"], "stop journal"


def plugin(programs, *flags, source=JOURNAL, name="journal.so"):
    return programs.compile(source, "-shared", "-fPIC", *flags, name=name)


def journal(programs, code, *flags, **options):
    plugin(programs, *flags)
    done = programs.run(code, **{"TRACEKIT_BACKENDS": "./journal.so"} | options)
    return done.stdout.splitlines()


def test_the_example_logs_slow_ranges_beside_the_ring(programs):
    plugin(programs, source=EXAMPLES / "slow_log.c", name="slow_log.so")
    camera = [programs.compile(EXAMPLES / "camera.c")]

    def log(limit):
        variables = {"TRACEKIT_BACKENDS": "file,./slow_log.so", "SLOW_LOG_MS": limit}
        lines = programs.run(camera, quiet=False, **variables).stderr.splitlines()
        assert len(list(programs.read().spans())) == 20
        return [re.sub(r" [\d.]+ ms$", "", line) for line in lines]

    assert log(1.5) == ["slow: camera.expose", "slow: camera.frame"] * 10
    assert log(1e9) == []
    assert log("soon") == [
        "tracekit: the slow_log backend cannot start: set SLOW_LOG_MS to a number of milliseconds"
    ]


def test_a_plugin_gets_every_kind_of_event_under_the_one_filter(programs):
    code = """
        try:
            with span(A, "outer"):
                later = async_begin(A, "async")
                mark(A, "m", payload="text"); mark(A, "filtered", Level.DEBUG)
                raise KeyError
        except KeyError: later.end()
        for step in (2, 3): counter(A, "sent", delta=True).sample(step)
        async_begin(A, "for the file alone", id=1, shared=True)
        name_thread("renamed"); flush()
        assert status()["backends"] == ["journal"]
        begin(A, "left open")
    """
    assert journal(programs, code) == [
        *STARTED,
        *("begin outer 1", "begin async 2", "mark m text", "end outer 1 KeyError", "end async 2"),
        *("sample sent 2 of 2", "sample sent 3 of 5", "thread renamed", "flush journal"),
        *("begin left open 3", "end left open 3 unfinished", STOPPED),
    ]


@pytest.mark.parametrize(
    ("flag", "other", "is_split"),
    [
        ("0", "A", False),
        ("TK_BACKEND_STACK_PER_CHANNEL", "A", True),
        ("TK_BACKEND_STACK_PER_CHANNEL", "B", False),
        ("TK_BACKEND_STACK_PER_THREAD", "B", True),
    ],
)
def test_only_a_backend_that_needs_a_stack_sees_a_split(programs, flag, other, is_split):
    code = f"""
        begin(A, "a")
        with span({other}, "b"): end(A, "a")
    """
    split = ["end b 2 split", "end a 1", "begin b 3", "end b 3"]
    lines = journal(programs, code, f"-DOVERRIDE=.flags={flag}")
    assert lines[4:-1] == (split if is_split else ["end a 1", "end b 2"])


def test_each_begin_gets_its_end_whatever_happens_to_the_list(programs):
    code = """
        begin(A, "before"); configure(backends="./journal.so")
        begin(A, "during"); configure(backends="none")
        mark(A, "unseen"); end(A, "during"); end(A, "before")
        configure(backends=["./journal.so", os.path.abspath("journal.so")]); mark(A, "once")
        shutdown(); mark(A, "unseen")
    """
    assert journal(programs, code, TRACEKIT_BACKENDS="none") == [
        *(*STARTED, "begin during 1", STOPPED, "end during 1"),
        *("start journal", "mark once", STOPPED),
    ]


def test_a_forked_child_starts_afresh_and_a_crash_brings_no_stop(programs):
    code = """
        with span(A, "parent's"):
            if os.fork() == 0: sys.exit()
            os.wait()
            if os.fork() == 0: os.chdir("/"); mark(A, "child"); sys.exit()
            os.wait()
        die()
    """
    lines = journal(programs, code, returncode=-9)
    child = [*STARTED, "mark child", STOPPED]
    assert lines[-5:] == [*child, "end parent's 1"]
    assert [line for line in lines if line.startswith("end")] == ["end parent's 1"]


def test_a_plugin_that_nothing_listens_to_stays_off(programs):
    code = "mark(A, 'm'); assert status()['backends'] == [] and not status()['problems']"
    assert journal(programs, code, JOURNAL_IS_IDLE=1) == []


@pytest.mark.parametrize(
    ("item", "flag", "words"),
    [
        ("perf", None, "'perf' is not a backend; use file, nvtx, ftrace, none, or the path"),
        ("./absent.so", None, "No such file or directory; check its path"),
        (JOURNAL, None, "invalid ELF header; build it with cc -shared"),
        ("bad.so", "-Dtk_mark=tk_unlinked", "undefined symbol: tk_unlinked; build it with"),
        ("bad.so", "-Dtk_plugin=other", "it must export a tk_backend named tk_plugin"),
        ("bad.so", "-DOVERRIDE=.version=2", "is for backend version 2, not 1; build it against"),
        ("bad.so", "-DOVERRIDE=.size=8", "set `size` to sizeof(tk_backend)"),
        ("bad.so", '-DOVERRIDE=.name=""', "has no name"),
        ("bad.so", '-DOVERRIDE=.name="file"', "has the name of the built-in backend file"),
        ("bad.so", "-DOVERRIDE=", "the journal backend cannot start: no?room; make some"),
    ],
)
def test_a_bad_backend_gives_one_line_or_one_exception(programs, item, flag, words):
    if flag:
        plugin(programs, flag, name="bad.so")
    code = f"""
        mark(A, "one"); configure(level="debug")
        if os.fork() == 0: mark(A, "two"); os._exit(0)
        os.wait()
        before = status()
        try: configure(backends="{item}", level="off")
        except ValueError as error: print(error)
        assert status() == before and before["backends"] == ["file"]
        configure(backends="file")
        assert not status()["problems"]
    """
    variables = {"TRACEKIT_BACKENDS": f"{item}, FILE", "JOURNAL_REFUSES": "no\nroom; make some"}
    done = programs.run(code, quiet=False, **variables)
    [warning], [exception] = done.stderr.splitlines(), done.stdout.splitlines()
    assert words in warning and words in exception
    assert sorted(mark.name for mark in programs.read().marks()) == ["one", "two"]


def test_a_refused_configure_stops_what_it_started(programs):
    code = """
        try: configure(backends="./journal.so,file", file="no/such/folder")
        except ValueError: mark(A, "unseen")
    """
    assert journal(programs, code, TRACEKIT_BACKENDS=None) == ["start journal", STOPPED]


def test_a_program_adds_backends_of_its_own(programs):
    program = programs.compile(f"""
        #include "{JOURNAL}"
        static void add(char *name) {{
            tk_backend table = {{.size = sizeof table, .version = TK_VERSION, .name = name,
                                .context = name, .start = start, .stop = stop}};
            if (name[0] == 'a') table.mark = mark;
            tk_error error;
            if (tk_add_backend(&table, &error) != 0) SAY("%s\\n", error.message);
        }}
        int main(void) {{
            add("a"), add("a");
            SAY("nothing has started\\n");
            tk_mark(0, "first");
            setenv("JOURNAL_REFUSES", "not today", 1);
            add("refused");
            unsetenv("JOURNAL_REFUSES");
            add("b"), add("c"), add("d"), add("e"), add("f");
            tk_configure(&(tk_setting){{"backends", "none"}}, 1, NULL);
            tk_mark(0, "second");
            return tk_add_backend(NULL, NULL) != -1;
        }}
    """)
    assert programs.run([program]).stdout.splitlines() == [
        *("nothing has started", "start a", "mark first"),
        "the refused backend cannot start: not today",
        *(f"start {name}" for name in "bcde"),
        "no room for the backend: a process has 8 backends at most, 3 of them built in",
        "mark second",
        *(f"stop {name}" for name in "abcde"),
    ]
    assert [mark.name for mark in programs.read().marks()] == ["first"]
