"""The NVTX that PyTorch and CuPy emit, captured by `tracekit run`."""

from support.programs import by_name, contains, spans_of


def test_pytorch_operators(with_torch):
    program = with_torch.script("""
        import torch
        layer, batch = torch.nn.Linear(8, 8).cuda(), torch.ones(4, 8, device="cuda")
        with span(A, "step"), torch.autograd.profiler.emit_nvtx():
            with torch.cuda.nvtx.range("forward"):
                loss = layer(batch).sum()
            loss.backward()
            torch.cuda.nvtx.mark("done")
    """)
    with_torch.tracekit("run", "--", *program)
    trace = with_torch.read()
    # An operator's name goes on with its sequence number and id.
    spans = {span.name.split(",")[0]: span for span in spans_of(trace)}
    nested = [spans[name] for name in ("step", "forward", "aten::linear", "aten::addmm")]
    assert all(map(contains, nested, nested[1:]))
    assert contains(spans["step"], spans["AddmmBackward0"])
    assert spans["aten::addmm"].channel == "nvtx"
    assert not any(span.unfinished for span in spans.values())
    assert [mark.name for mark in trace.marks()] == ["done"]
    assert trace.lost == {}


def test_cupy_ranges(with_cupy):
    program = with_cupy.script("""
        import cupy
        from cupyx.profiler import time_range
        with span(A, "step"), time_range("square", argb_color=0xFF00FF00):
            cupy.cuda.nvtx.RangePush("launch")
            cupy.arange(8) ** 2
            cupy.cuda.nvtx.RangePop()
            cupy.cuda.nvtx.Mark("done")
    """)
    with_cupy.tracekit("run", "--", *program)
    trace = with_cupy.read()
    spans = by_name(trace)
    assert contains(spans["step"], spans["square"]) and contains(spans["square"], spans["launch"])
    assert (spans["square"].channel, spans["square"].color) == ("nvtx", 0xFF00FF00)
    assert [mark.name for mark in trace.marks()] == ["done"]
    assert trace.lost == {}
