import pytest

METHODS = ["fork", "spawn", "forkserver"]
QUIET = {"PYTHONWARNINGS": "ignore"}


@pytest.mark.parametrize("method", METHODS)
def test_every_job_is_in_one_file_while_workers_are_killed(programs, status, method):
    fatal = programs.ask(
        f"""
        import multiprocessing
        def work(number):
            with span(A, "job", payload=number):
                if number % 50 == 25: die()
        if __name__ == "__main__":
            with multiprocessing.get_context("{method}").Pool(2) as pool:
                results = [pool.apply_async(work, [number]) for number in range(200)]
                fatal = list(range(25, 200, 50))
                for number in set(range(200)) - set(fatal): results[number].get()
                while len(list(read("trace.bin").spans())) < 200: pass
            say(fatal)
        """,
        **QUIET,
    )
    trace = programs.read()
    jobs = sorted((span.payload, span.unfinished) for span in trace.spans())
    assert jobs == [(number, number in fatal) for number in range(200)]
    assert trace.lost == {}
    ring = status()
    assert sorted(each["payload"] for each in ring["open_ranges"]) == fatal
    assert len({each["process_id"] for each in ring["open_ranges"]}) == len(fatal)
    assert ring["earlier_runs"] == []


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("where", ["at import", "in the worker"])
def test_a_workers_subscriber_gets_its_last_events(programs, method, where):
    code = f"""
        import multiprocessing
        def listen(where):
            if where == "{where}": subscribe(lambda events: say([e.name for e in events]))
        def work():
            listen("in the worker")
            mark(A, "last")
        listen("at import")
        if __name__ == "__main__":
            worker = multiprocessing.get_context("{method}").Process(target=work)
            worker.start()
            worker.join()
        """
    assert programs.ask(code, TRACEKIT_FLUSH_INTERVAL="1h", **QUIET) == ["last"]


@pytest.mark.outside
def test_a_thousand_short_lived_workers_share_one_ring(programs, status, cli):
    programs.run(
        """
        for number in range(1000):
            if os.fork() == 0:
                end(B)
                with span(A, "job", payload=number):
                    if number % 100 == 99: die()
                shutdown()
                os._exit(0)
            if number >= 3: os.wait()
        for _ in range(3): os.wait()
        """
    )
    trace = programs.read()
    spans = sorted(trace.spans(), key=lambda span: span.payload)
    assert [(s.payload, s.unfinished) for s in spans] == [(n, n % 100 == 99) for n in range(1000)]
    assert len({span.process_id for span in spans}) == 1000
    ring = status()
    assert ring["lost"] == {"unmatched_end": 1000}
    assert sorted(each["payload"] for each in ring["open_ranges"]) == list(range(99, 1000, 100))
    assert programs.file.stat().st_size == 16 << 20
    text = cli("status", "trace.bin").out
    assert text.count("gone: no shutdown") == 10
    assert "and 300 more that have gone" in text
