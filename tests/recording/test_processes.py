"""Children and workers share one file."""

from collections import Counter

import pytest
from support.programs import by_name

METHODS = ["fork", "spawn", "forkserver"]


@pytest.mark.parametrize("method", METHODS)
def test_workers_of_a_parent_that_never_traces_share_a_file(programs, method):
    trace = programs.record(
        f"""
        import multiprocessing
        def work(number):
            mark(A, "work", payload=number)
        if __name__ == "__main__":
            os.mkdir("elsewhere"); os.chdir("elsewhere")
            for number in range(5):
                worker = multiprocessing.get_context({method!r}).Process(target=work, args=[number])
                worker.start(); worker.join()
        """,
        TRACEKIT_FILE="trace.bin",
    )
    assert [mark.payload for mark in trace.marks()] == list(range(5))
    assert len(trace.processes) == 5
    assert [path.name for path in programs.folder.rglob("trace.*")] == ["trace.bin"]


@pytest.mark.parametrize("method", METHODS)
def test_starting_children_inside_a_range_while_a_thread_records(programs, method):
    pids, count = programs.ask(
        f"""
        import multiprocessing
        def work():
            end(A, "parent")
            with span(A, "child"):
                pass
        def spin():
            global count
            while not done:
                for _ in range(20):
                    mark(B, "spin", payload=count); count += 1
                time.sleep(0.001)
        if __name__ == "__main__":
            configure(file="trace.bin", file_size="64MiB")
            done, count = False, 0
            thread = threading.Thread(target=spin); thread.start()
            begin(A, "parent"); async_begin(A, "async")
            workers = [multiprocessing.get_context({method!r}).Process(target=work) for _ in "abc"]
            for worker in workers: worker.start()
            for worker in workers: worker.join()
            end(A, "parent"); async_end(A, "async")
            done = True; thread.join()
            say([[worker.pid for worker in workers], count])
        """,
        TRACEKIT_FILE=None,
    )
    trace = programs.read()
    spans = list(trace.spans())
    assert Counter(span.name for span in spans) == {"parent": 1, "async": 1, "child": 3}
    assert {(s.pid, s.tid) for s in spans if s.name == "child"} == {(pid, pid) for pid in pids}
    assert not any(span.unfinished for span in spans)
    assert [mark.payload for mark in trace.marks()] == list(range(count))


def test_a_child_that_leaves_its_parents_span_records_no_end(programs):
    trace = programs.record("""
        with span(A, "parent"):
            child = os.fork()
            if child:
                os.waitpid(child, 0)
        if not child:
            with span(A, "child"):
                pass
    """)
    spans = by_name(trace)
    assert spans["parent"].pid != spans["child"].pid
    assert spans["parent"].end_ns > spans["child"].end_ns and not trace.lost


def test_a_child_that_outlives_its_parent_does_not_keep_it_alive(programs):
    alive = programs.ask("""
        mark(A, "parent")
        parent = os.getpid()
        if os.fork():
            os._exit(0)
        while os.getppid() == parent:
            time.sleep(0.001)
        mark(A, "child")
        say({p.pid == parent and "parent" or "child": p.alive for p in read("trace.bin").processes})
    """)
    assert alive == {"parent": False, "child": True}
