"""The transport to a Python on this machine."""

import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from harness.backends.supervisor import GRACE_SECONDS, INSIDE, Job, Transport
from harness.core.errors import UnavailableError
from harness.core.threads import cancellable_sleep

_FOR_ANY_RUN = ("TMPDIR", "TZ", "CC", "CXX", "SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE")
_FOR_THE_NETWORK = ("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "HF_ENDPOINT")
_FOR_A_GPU = ("CUDA_VISIBLE_DEVICES", "LD_LIBRARY_PATH")


def inherit(*names: str) -> dict[str, str]:
    return {name: os.environ[name] for name in names if name in os.environ}


def local_transport(
    python: Path, on_gpu: bool, base: Path | None = None, mend: Callable[[], object] = lambda: None
) -> Transport:
    """Only named variables are passed on: any other might hold a secret.

    `mend` undoes what an earlier run did to the environment. It works while the supervisor is
    starting, so that must be on `base`, a Python outside the environment.
    """
    environment = inherit(*_FOR_ANY_RUN, *(_FOR_A_GPU if on_gpu else ()))
    environment["PATH"] = f"{python.parent}{os.pathsep}{os.environ.get('PATH', os.defpath)}"
    environment["LANG"] = "C.UTF-8"
    environment["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"  # as nvidia-smi counts
    online = inherit(*_FOR_THE_NETWORK, *map(str.lower, _FOR_THE_NETWORK))

    def transport(job: Job, files: Sequence[Path]) -> bytes:
        job = msgspec.structs.replace(job, python=str(python))
        with tempfile.TemporaryFile() as printed:
            supervisor = subprocess.Popen(
                [base or python, "-I", "-S", INSIDE / "supervise.py"],
                stdin=subprocess.PIPE,
                stdout=printed,
                stderr=printed,
                env={**environment, **online} if job.network else environment,
                bufsize=0,
                start_new_session=True,  # it must outlive a killed tool, to clean up
            )
            assert supervisor.stdin
            with supervisor:  # leaving closes its input, which ends the run, and waits for it
                mend()
                with suppress(BrokenPipeError):  # what it printed says why
                    supervisor.stdin.write(msgspec.json.encode(job) + b"\n")
                if not _ends(supervisor, job.seconds + GRACE_SECONDS):
                    supervisor.kill()
                    raise UnavailableError(f"{python} did not run the script.")
            printed.seek(0)
            return printed.read()

    return transport


def _ends(process: subprocess.Popen[bytes], seconds: float) -> bool:
    """Popen.wait cannot be cancelled, and looks only every 50 ms."""
    deadline = time.monotonic() + seconds
    while process.poll() is None and time.monotonic() < deadline:
        cancellable_sleep(0.01)
    return process.returncode is not None
