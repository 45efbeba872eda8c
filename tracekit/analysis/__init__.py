"""Answers from a trace. Nothing here prints; `tracekit.cli` does.

| module | job |
|---|---|
| table, names, groups | a trace's ranges as columns; finding one by name; arithmetic by group |
| stats | the figures of every range, flow, counter and mark |
| why | where slow instances lost their time, in the steps of the next two rows |
| slowness, members, attribution | which instances are slow; their parts; who gets their time |
| causes, payloads | slow against typical: by time, and by the values that they carry |
| diff | the change of every range between two traces |
| coverage, wording | what an answer rests on; the sentences of the terminal and the report |
| report | the HTML page |
"""
