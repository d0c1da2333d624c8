"""Exit with 0 if a wall can be built on this machine, or else print why not.

Usage: python try_wall.py namespaces|landlock
The working folder must be an empty one that the caller removes.
"""

import os
import sys
from importlib import import_module


def main(wall: str) -> None:
    sys.path.append(os.path.dirname(__file__))  # -I leaves it out
    sandbox = import_module("supervisor.sandbox.sandbox")
    os.mkdir("run")
    job = {"wall": wall, "untrusted": True, "network": False, "gpu": False}
    job.update(writable=[], data={}, environment=[], import_folders=[])
    walls = sandbox.Sandbox(job, os.path.realpath("run"), "", list)
    os.chdir("run")
    child = os.fork()
    if not child:
        try:
            print("observed" if walls.enter() else "unobserved", flush=True)
        except OSError as error:
            print(error.strerror or error, flush=True)
            os._exit(1)
        os._exit(0)
    walls.attach(child)
    sys.exit(bool(os.waitpid(child, 0)[1]))


if __name__ == "__main__":
    main(sys.argv[1])
