"""Run uv and other installers, with the user's certificates, until they end or are cancelled."""

import ctypes
import errno
import logging
import os
import re
import signal
import ssl
import subprocess
import sys
import sysconfig
from collections.abc import Mapping, Sequence
from pathlib import Path
from subprocess import PIPE

import certifi

from torch_repro._common.errors import NoBuildError, TransientError, UnavailableError
from torch_repro._common.files import write_atomically
from torch_repro._common.text import escape_controls
from torch_repro._common.threads import on_cancel
from torch_repro._install.sources import Sources, hosts_in, redact

# find_uv_bin reads this table. Before Python 3.12, a second thread can find it half filled.
sysconfig.get_config_vars()

_LIBC = ctypes.CDLL(None)
_PR_SET_PDEATHSIG = 1
# Other UV_* variables are dropped, since they could change what is installed, or where.
_UV_PASSED_ON = ("UV_HTTP_", "UV_PYTHON_INSTALL_", "UV_PYTHON_DOWNLOADS", "UV_KEYRING_PROVIDER")
_UV_NETWORK_ERROR = re.compile(
    r"\b(401|403|429|5\d\d) [A-Z]|Failed to (fetch|download|extract)|[Rr]equest failed"
    r"|network was disabled|error sending request|Hash mismatch|Received some unexpected"
    r"|Unsupported `Content-Type`"
)


def run_program(
    command: Sequence[str | Path], stdin: str, env: Mapping[str, str], cwd: Path | None = None
) -> subprocess.CompletedProcess[str]:
    with subprocess.Popen(
        command,
        stdin=PIPE,
        stdout=PIPE,
        stderr=PIPE,
        env=env,
        cwd=cwd,
        errors="replace",
        preexec_fn=_die_with_parent,
    ) as process:
        try:
            with on_cancel(process.kill):
                stdout, stderr = process.communicate(stdin)
        finally:
            process.kill()
    stderr = redact(stderr).strip()
    if stderr:
        logging.getLogger("torch_repro").info(escape_controls(stderr))
    if process.returncode and os.strerror(errno.ENOSPC) in stderr:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)


def run_uv(
    sources: Sources, scratch: Path, *arguments: str | Path, stdin: str = "", **variables: str
) -> str:
    """Return uv's output. A conflict among requirements raises NoBuildError."""
    from uv import find_uv_bin  # a copy of the tool for --python does without it

    command = [find_uv_bin(), "--no-config", "--no-progress", f"--cache-dir={scratch / 'uv'}"]
    if not sources.default and arguments[0] in ("pip", "build"):
        arguments += ("--no-index",)
    env = _uv_environment(sources) | trust_variables(sources, scratch) | variables
    done = run_program([*command, *arguments], stdin, env, scratch)
    if done.returncode == 0:
        return done.stdout
    text = " ".join(re.sub(r"[^\x20-\x7e]+|\berror:", " ", done.stderr).split())
    message = f"uv: {text[:1000]}" if text else f"uv: exit status {done.returncode}"
    if _UV_NETWORK_ERROR.search(text):
        raise TransientError(message, hosts=hosts_in(text))
    raise NoBuildError(message) if "No solution found" in text else UnavailableError(message)


def _die_with_parent() -> None:
    """Kill the installer with this process, or it could overwrite the next command's files."""
    if sys.platform == "linux":
        _LIBC.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)


def _uv_environment(sources: Sources) -> dict[str, str]:
    """URLs are passed in variables, since anyone on the machine can read a command line."""
    inherited = {
        name: value
        for name, value in os.environ.items()
        if name.startswith(_UV_PASSED_ON) or not name.startswith(("UV_", "PYTHON", "VIRTUAL_ENV"))
    }
    indexes = sources.indexes_for()
    ours = {
        "NO_COLOR": "1",
        "UV_SYSTEM_CERTS": "1",
        "UV_DEFAULT_INDEX": indexes[-1] if indexes else None,
        "UV_INDEX": " ".join(indexes[:-1]),
        "UV_FIND_LINKS": ",".join(sources.find_links),
        "UV_INDEX_STRATEGY": "first-index" if sources.first_index_wins else "unsafe-best-match",
        "UV_INSECURE_HOST": " ".join(sources.trusted_hosts),
        "UV_OFFLINE": "1" if sources.offline else None,
        "SSL_CLIENT_CERT": sources.client_cert,
        **{f"{scheme.upper()}_PROXY": proxy for scheme, proxy in sources.proxies.items()},
    }
    return inherited | {name: value for name, value in ours.items() if value}


def certificate_bundle(sources: Sources) -> bytes:
    """The public authorities, this machine's, and the private ones that pip is set to trust."""
    system = ssl.get_default_verify_paths()
    places = map(Path, filter(None, [certifi.where(), system.cafile, sources.cert]))
    files = [file for place in places for file in [place, *sorted(place.glob("*"))]]
    return b"\n".join(file.read_bytes() for file in files if file.is_file())


def trust_variables(sources: Sources, scratch: Path) -> dict[str, str]:
    """The variables for uv, rattler and git. These then trust only one file, so it is a bundle."""
    if not sources.cert:
        return {}
    bundle = scratch / "certificates.pem"
    if not bundle.exists():
        write_atomically(bundle, certificate_bundle(sources), durable=False)
    return {"SSL_CERT_FILE": str(bundle), "GIT_SSL_CAINFO": str(bundle)}
