"""Thin releases: only the part of a CUDA build of torch that a CPU run uses.

`selection` says what is kept. `install`, `fetch` and `ranges` download that, and `stubs` writes
stand-ins for the other libraries. Those, `watch` and `evidence` notice a run that needs more.
"""
