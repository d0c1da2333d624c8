"""A real Slurm on this machine, without accounting. Its two GPUs are only names of devices."""

import os
import socket
import subprocess
from contextlib import ExitStack, contextmanager

from conftest import wait_for

_CONFIGURATION = """\
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
SlurmUser=root
AuthInfo=socket={folder}/munge
StateSaveLocation={folder}
SlurmdSpoolDir={folder}
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/node.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0,requeue_delay=1
SlurmdParameters=config_overrides
AuthType=auth/munge
GresTypes=gpu
NodeName={host} NodeAddr=127.0.0.1 CPUs=2 Gres=gpu:2
PartitionName=all Nodes={host} Default=YES
"""


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextmanager
def one_node(folder):
    """Yields the path for SLURM_CONF."""
    host, ports = socket.gethostname().partition(".")[0], [_free_port(), _free_port()]
    conf = folder / "slurm.conf"
    conf.write_text(_CONFIGURATION.format(host=host, ports=ports, folder=folder))
    (folder / "gres.conf").write_text("Name=gpu File=/dev/null\nName=gpu File=/dev/zero\n")
    (folder / "key").write_bytes(os.urandom(64))
    env = os.environ | {"SLURM_CONF": str(conf)}
    files = {"socket": "munge", "key-file": "key", "pid-file": "munge.pid", "seed-file": "seed"}
    munged = [
        "munged",
        "--foreground",
        "--force",
        *(f"--{k}={folder / v}" for k, v in files.items()),
    ]

    def is_idle():
        return b"idle\n" in subprocess.run(["sinfo", "-ho%t"], env=env, capture_output=True).stdout

    with ExitStack() as stack:
        log = stack.enter_context((folder / "log").open("w"))
        for command in (munged, ["slurmctld", "-D"], ["slurmd", "-D"]):
            daemon = stack.enter_context(subprocess.Popen(command, env=env, stdout=log, stderr=log))
            stack.callback(daemon.terminate)
            wait_for((folder / "munge").exists)
        wait_for(is_idle)
        yield conf
