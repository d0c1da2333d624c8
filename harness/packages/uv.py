"""Running uv with our own cache and the user's sources."""

import os
import re
import sysconfig
from pathlib import Path

from uv import find_uv_bin

from harness.core.errors import NetworkError, UnavailableError
from harness.packages.programs import run_program
from harness.packages.sources import Sources, redact

# Before Python 3.12, a second thread can find this table half filled.
sysconfig.get_config_vars()

# Other UV_* variables would change what is installed, or where, behind our back.
_KEPT = ("UV_HTTP_", "UV_PYTHON_INSTALL_", "UV_PYTHON_DOWNLOADS", "UV_KEYRING_PROVIDER")


_NETWORK = re.compile(
    r"\b(401|403|429|5\d\d) [A-Z]|Failed to (fetch|download|extract)|[Rr]equest failed"
    r"|network was disabled|error sending request|Hash mismatch|Received some unexpected"
    r"|Unsupported `Content-Type`"
)


class UvError(UnavailableError):
    @property
    def is_conflict(self) -> bool:
        """Whether the requirements are at fault."""
        return "No solution found" in str(self) and not isinstance(self, NetworkError)


class _UvNetworkError(UvError, NetworkError):
    pass


def index_options(sources: Sources) -> list[str]:
    """For the commands that use an index: what `run_uv` does not say in a variable."""
    return [] if sources.default else ["--no-index"]


def run_uv(
    sources: Sources, cache_dir: Path, *arguments: str | Path, stdin: str = "", **variables: str
) -> str:
    command = [find_uv_bin(), "--no-config", "--no-progress", "--cache-dir", str(cache_dir)]
    env = _environment(sources) | variables
    done = run_program([*command, *arguments], stdin, env, cache_dir.parent)
    if done.returncode:
        words = re.sub(r"[^\x20-\x7e]+|\berror:", " ", redact(done.stderr)).split()
        error = _UvNetworkError if _NETWORK.search(said := " ".join(words)) else UvError
        raise error(f"uv: {said[:1000] or f'exit status {done.returncode}'}")
    return done.stdout


def _environment(sources: Sources) -> dict[str, str]:
    """Addresses travel in variables, since anyone on the machine can read a command line."""
    inherited = {
        name: value
        for name, value in os.environ.items()
        if name.startswith(_KEPT) or not name.startswith(("UV_", "PYTHON", "VIRTUAL_ENV"))
    }
    cert_variable = "SSL_CERT_DIR" if os.path.isdir(sources.cert or "") else "SSL_CERT_FILE"
    ours = {
        "NO_COLOR": "1",
        "UV_SYSTEM_CERTS": "1",
        "UV_DEFAULT_INDEX": sources.default,
        "UV_INDEX": " ".join(sources.extras),
        "UV_FIND_LINKS": ",".join(sources.find_links),
        "UV_INDEX_STRATEGY": "first-index" if sources.first_index_wins else "unsafe-best-match",
        "UV_INSECURE_HOST": " ".join(sources.trusted_hosts),
        "UV_OFFLINE": "1" if sources.offline else None,
        "SSL_CLIENT_CERT": sources.client_cert,
        cert_variable: sources.cert,
        **{f"{scheme.upper()}_PROXY": proxy for scheme, proxy in sources.proxies.items()},
    }
    return inherited | {name: value for name, value in ours.items() if value}
