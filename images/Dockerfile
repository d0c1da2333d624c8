# One release of PyTorch. `torch-repro images build` fills in the @NAMES@ and supplies the context:
# a Python with its headers, a C++ compiler if the release has torch.compile, the unpacked wheels, and
# any extras. The build has no network, so it needs no certificate and sees no login.
# Instructions are few, since some engines take seconds over each.
#
# The wheels bring their own CUDA libraries and the host brings the driver, so any base image with
# glibc 2.28 or newer and a shell will do.
ARG BASE_IMAGE=debian:bookworm-slim
FROM ${BASE_IMAGE}
# First, so that every layer of an unfinished build can be found and removed.
LABEL torch-repro.cache="@CACHE@"
USER root
ENV PATH=/opt/venv/bin:$PATH:/opt/compiler/bin NVIDIA_DRIVER_CAPABILITIES=compute,utility

# Images share these layers: for one Python, and then for one torch, whatever else they hold.
COPY compiler /opt/compiler
COPY python /opt/python
RUN /opt/python/bin/python3 -m venv --without-pip /opt/venv && mkdir -m 1777 /models
COPY release /opt

COPY packages /opt

# The imports leave bytecode that read-only containers could not write. One that fails is reported
# by the check after the build.
RUN GLIBC_TUNABLES=glibc.rtld.execstack=2 python -c "import torch, torchvision" || true

# Last, so that this image can be told from those that users build on it.
LABEL torch-repro.image="@IMAGE@" torch-repro.pins="@PINS@"
