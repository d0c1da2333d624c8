"""A real git repository that is written in one go, and a server for it."""

import base64
import os
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

IO = "torch/io.py"
WORKS = "def save():\n    size = 1\n    return 1 / size\n"
BROKEN = WORKS.replace("size = 1", "size = 0")


def landed(title, number):
    return f"{title} (#{number})\n\nPull Request resolved: https://example.org/pull/{number}\n"


def reverting(title, commit):
    return f'Revert "{title}"\n\nThis reverts commit {commit}.\n'


def git(folder, *arguments, stdin=None):
    env = os.environ | {"GIT_CONFIG_GLOBAL": os.devnull}
    command = ["git", "-C", folder, *map(str, arguments)]
    done = subprocess.run(command, input=stdin, env=env, capture_output=True, check=True)
    return done.stdout.decode().strip()


class TinyHistory:
    """Each commit goes on a branch, and changes some files; None deletes one."""

    def __init__(self, folder):
        self.folder, self.url = folder, folder.as_uri()
        self._marks = {}
        folder.mkdir(parents=True)
        git(folder, "init", "--bare", "--initial-branch=main", "--template=")
        git(folder, "config", "uploadpack.allowFilter", "true")
        self._importer = subprocess.Popen(
            ["git", "-C", folder, "fast-import", "--quiet"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )

    def commit(self, message, files, branch="main", start=None, merge=None, tag=None):
        mark = len(self._marks) + 1
        text = f"commit refs/heads/{branch}\nmark :{mark}\n"
        text += f"committer T <t@example.org> {1_600_000_000 + mark} +0000\n{_data(message)}"
        text += f"from :{self._marks[start]}\n" if start else ""
        text += f"merge :{self._marks[merge]}\n" if merge else ""
        for path, content in files.items():
            text += f"D {path}\n" if content is None else f"M 644 inline {path}\n{_data(content)}"
        text += f"\nreset refs/tags/{tag}\nfrom :{mark}\n" if tag else ""
        self._importer.stdin.write(f"{text}\nget-mark :{mark}\n".encode())
        self._importer.stdin.flush()
        made = self._importer.stdout.readline().decode().strip()
        self._marks[made] = mark
        return made

    def close(self):
        if self._importer.returncode is None:
            self._importer.communicate()
        assert self._importer.returncode == 0
        return self


def _data(text):
    return f"data {len(text.encode())}\n{text}\n"


class GitServer:
    """It serves the repositories in a folder over HTTP, through git's own back end."""

    def __init__(self, root, login=None):
        self.root, self.login, self.requests = root, login, []
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.owner, self._server.handle_error = self, lambda *_: None
        self.host = f"127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        owner = self.server.owner
        owner.requests.append(self.path)
        token = owner.login and "Basic " + base64.b64encode(owner.login.encode()).decode()
        if token and self.headers["Authorization"] != token:
            self.wfile.write(b'HTTP/1.0 401 No\r\nWWW-Authenticate: Basic realm="tiny"\r\n\r\n')
            return
        path, _, query = self.path.partition("?")
        env = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": str(owner.root),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": self.headers["Git-Protocol"] or "",
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": self.headers["Content-Type"] or "",
            "HTTP_CONTENT_ENCODING": self.headers["Content-Encoding"] or "",
        }
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        reply = subprocess.run(["git", "http-backend"], input=body, env=env, capture_output=True)
        status = b"404 No" if reply.stdout.startswith(b"Status: 404") else b"200 OK"
        self.wfile.write(b"HTTP/1.0 " + status + b"\r\n" + reply.stdout)

    do_POST = do_GET
