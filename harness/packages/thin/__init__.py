"""Thin releases: only the part of a CUDA build of torch that a CPU run uses.

`selection` says what is kept, `fetch` downloads that by HTTP range, and `stubs` writes stand-ins
for the libraries that were left out.
"""
