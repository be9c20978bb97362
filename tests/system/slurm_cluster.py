"""A real Slurm of two nodes, in namespaces of its own whose only interface is loopback."""

import os
import subprocess
import tempfile
import time
from pathlib import Path

from harness import launch, require

TIMEOUT_S = 900  # some jobs compile pycoll

CONFIG = """\
ClusterName=test
SlurmctldHost=localhost
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/%n.pid
SlurmdSpoolDir={folder}/%n
TmpFS={folder}/%n
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
SlurmdParameters=config_overrides
ReturnToService=2
MessageTimeout=60
NodeName=node1 NodeHostname=localhost NodeAddr=127.0.0.1 Port=17001 CPUs=8
NodeName=node2 NodeHostname=localhost NodeAddr=127.0.0.1 Port=17002 CPUs=8
PartitionName=all Nodes=ALL Default=YES State=UP
"""

# The empty tmpfs keeps slurmd away from the machine's control groups. Without a second address,
# getaddrinfo(AI_ADDRCONFIG) takes IPv4 to be absent.
DAEMONS = """\
set -e
mount -t tmpfs none /sys/fs/cgroup
hostname localhost
ip link set lo up
ip address add 127.0.0.2/8 dev lo
head -c 128 /dev/urandom >munge.key
chmod 600 munge.key
munged --force --key-file="$PWD/munge.key" --socket="$PWD/munge.socket" \
    --pid-file="$PWD/munge.pid" --log-file="$PWD/munge.log" --seed-file="$PWD/munge.seed"
echo CgroupPlugin=cgroup/v1 >cgroup.conf
mkdir state node1 node2
slurmctld -D &
slurmd -D -N node1 &
slurmd -D -N node2 &
touch started
wait
"""


class SlurmCluster:
    def __enter__(self):
        for tool in ("sbatch", "slurmctld", "slurmd", "munged", "unshare", "nsenter", "ip"):
            require(tool)
        self._folder = tempfile.TemporaryDirectory(prefix="slurm-")  # socket paths must be short
        self.folder = Path(self._folder.name)
        config = self.folder / "slurm.conf"
        config.write_text(CONFIG.format(folder=self.folder))
        self._env = {"SLURM_CONF": str(config)}
        namespaces = ["--net", "--uts", "--pid", "--mount-proc", "--kill-child"]
        with open(self.folder / "log", "wb") as log:
            self._daemons = subprocess.Popen(
                ["unshare", *namespaces, "bash", "-c", DAEMONS],
                cwd=self.folder,
                env={**os.environ, **self._env},
                stdout=log,
                stderr=log,
            )
        try:
            self._wait_for(lambda: (self.folder / "started").exists())
            self._wait_for(lambda: self.run(["sinfo", "-h", "-o%D %t"]).stdout == "2 idle\n")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception):
        self._daemons.kill()  # and with it every process in the namespaces
        self._daemons.wait()
        self._folder.cleanup()

    def run(self, command, env=None, **options):
        enter = ["nsenter", f"--target={self._daemons.pid}", "--net", "--uts"]
        return launch(None, [*enter, *command], env={**self._env, **(env or {})}, **options)

    def submit(self, words, *, timeout_s=TIMEOUT_S, **options):
        """Run a batch job to its end. Return its exit code and its output."""
        output = self.folder / "output"
        submitted = self.run(["sbatch", "--parsable", f"--output={output}", *words], **options)
        assert submitted.returncode == 0, submitted.output
        return self.wait(submitted.stdout.strip(), timeout_s), output.read_text(errors="replace")

    def wait(self, job, timeout_s=TIMEOUT_S):
        """Return the job's exit code."""
        query = ["squeue", "-h", "--states=all", "-j", job, "-O"]
        active = ("PENDING", "CONFIGURING", "RUNNING", "COMPLETING")
        # `sbatch --wait` polls too slowly.
        self._wait_for(lambda: self.run([*query, "state"]).stdout.strip() not in active, timeout_s)
        return int(self.run([*query, "exit_code"]).stdout)

    def _wait_for(self, condition, timeout_s=60):
        deadline = time.monotonic() + timeout_s
        while not condition():
            stuck = self._daemons.poll() is not None or time.monotonic() > deadline
            assert not stuck, (self.folder / "log").read_text()
            time.sleep(0.2)
