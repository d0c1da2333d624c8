"""Thin releases: only the part of a CUDA build of torch that a CPU run uses.

`selection` says what is kept, `install` and `fetch` download that by HTTP range, and `stubs` writes
stand-ins for the other libraries. Those, `watch` and `evidence` notice a run that needs more.
"""
