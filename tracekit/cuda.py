"""Ranges timed on the GPU, by CUDA events that a background thread collects."""

from ._native import cuda_calls as _calls

__all__ = ["begin", "collect", "collect_all", "end", "span"]

begin = _calls.begin
collect = _calls.collect
collect_all = _calls.collect_all
end = _calls.end
span = _calls.span
