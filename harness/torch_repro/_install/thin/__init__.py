"""Thin releases: only the part of a CUDA build of torch that a CPU run uses.

`selection` says what is kept, and `fetch` downloads it. `stubs` writes stand-ins for the other
libraries. The stubs, `watch` and `evidence` notice a run that needs more.
"""
