"""An ssh:// engine, behind a socket on this machine.

The docker package reads from ssh's pipe, where no time-out holds, so a silent host would hang it.
On a real socket they hold, and ssh is ended when the client hangs up.
"""

import atexit
import os
import select
import shutil
import socketserver
import subprocess
import tempfile
import threading
from functools import cache
from urllib.parse import unquote, urlsplit

_POLL_MILLISECONDS = 50
_running: set[subprocess.Popen[bytes]] = set()


@cache
def forward(url: str) -> str:
    """The unix:// address of a socket that leads to the engine until this process ends."""
    command = _ssh_command(url)

    class Connection(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            hang_up = select.poll()
            hang_up.register(self.request, select.POLLHUP)
            with subprocess.Popen(command, stdin=self.request, stdout=self.request) as ssh:
                _running.add(ssh)
                while ssh.poll() is None:
                    if hang_up.poll(_POLL_MILLISECONDS):
                        ssh.kill()
                        ssh.wait()
                _running.discard(ssh)

    folder = tempfile.mkdtemp(prefix="torch-repro-")
    atexit.register(_close, folder)
    server = socketserver.ThreadingUnixStreamServer(os.path.join(folder, "engine"), Connection)
    server.daemon_threads = True
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"unix://{folder}/engine"


def _ssh_command(url: str) -> list[str]:
    address = urlsplit(url)
    program = shutil.which("ssh")
    if not program or not address.hostname:
        raise ValueError("ssh is not installed, or the address names no host")
    user = ["-l", unquote(address.username)] if address.username else []
    port = ["-p", str(address.port)] if address.port else []
    return [program, *user, *port, "--", address.hostname, "docker system dial-stdio"]


def _close(folder: str) -> None:
    for ssh in list(_running):
        ssh.kill()
    shutil.rmtree(folder, ignore_errors=True)
