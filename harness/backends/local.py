"""The transport to a Python on this machine."""

import os
import subprocess
import tempfile
from pathlib import Path

from harness.backends.supervisor import GRACE_SECONDS, Transport, supervisor_arguments
from harness.core.errors import UnavailableError
from harness.core.header import Device
from harness.core.outcome import Limits

_FOR_ANY_RUN = ("TMPDIR", "TZ", "SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE")
_FOR_A_GPU = ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "LD_LIBRARY_PATH")


def inherit(*names: str) -> dict[str, str]:
    return {name: os.environ[name] for name in names if name in os.environ}


def local_transport(python: Path, device: Device) -> Transport:
    """Only named variables are passed on: any other might hold a secret."""
    environment = inherit(*_FOR_ANY_RUN, *(_FOR_A_GPU if device == "cuda" else ()))
    environment["PATH"] = f"{python.parent}{os.pathsep}{os.environ.get('PATH', os.defpath)}"
    environment["LANG"] = "C.UTF-8"

    def transport(job: bytes, limits: Limits) -> bytes:
        with tempfile.TemporaryFile() as printed:
            supervisor = subprocess.Popen(
                [str(python), *supervisor_arguments()],
                stdin=subprocess.PIPE,
                stdout=printed,
                stderr=printed,
                env=environment,
                bufsize=0,
                start_new_session=True,  # it must outlive a killed tool, to clean up
            )
            assert supervisor.stdin
            with supervisor:  # leaving closes its input, which ends the run, and waits for it
                try:
                    supervisor.stdin.write(job)
                    supervisor.wait(limits.seconds + GRACE_SECONDS)
                except (BrokenPipeError, subprocess.TimeoutExpired):
                    supervisor.kill()
                    raise UnavailableError(f"{python} did not run the script.") from None
            printed.seek(0)
            return printed.read()

    return transport
