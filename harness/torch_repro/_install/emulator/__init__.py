"""An emulated GPU, on which the host code of a real CUDA build of torch runs unchanged.

Most of a CUDA run is host code: dispatch, autocast, checks of types and devices, and compilers. It
reaches the GPU only through NVIDIA's libraries, so one small library can stand in for them all.
Its kernels do nothing, and it writes down when that could matter, for _verdict/emulation.py.

    runtime.c   the GPU's properties, kernel launches, graphs, and the notes to the report
    memory.c    device memory, and the reads of values that no kernel computed
    cudnn.c     the answers of cuDNN that torch checks
    calls.py    every other call that is emulated; one that is not ends the run
    build.py    compiles those for one environment
    start.py    loads the result into each Python of that environment
"""
