"""The shipped hooks and recipe under Debian's Slurm, on two machines."""

import secrets
import shlex

import pytest

from tests.deploy.hosts import FAULT, SMALL_GATE, WORKLOADS, blocks, hosts
from tests.deploy.shipped import DEPLOY, ROOT
from tests.server.daemon import eventually

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]

PAGE = ROOT / "docs/reference/deploy.md"
# The machines have no GPU, so Slurm is told that a harmless device is one.
CLUSTER = """
ClusterName=test
SlurmctldHost=head
SlurmUser=slurm
StateSaveLocation=/var/lib/slurm/slurmctld
SlurmdSpoolDir=/var/lib/slurm/slurmd
SlurmctldPidFile=/run/slurmctld.pid
SlurmdPidFile=/run/slurmd.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SlurmdParameters=config_overrides
GresTypes=gpu
NodeName=head,b CPUs=2 Gres=gpu:1
PartitionName=all Nodes=ALL Default=YES
"""
SIMULATED = "export PYTHONPATH=/srv/plugin SIM_CARDS=sound\n"
FAULTY = "export SIM_CARDS=sound,flipping"
REASON = "drained samebits: faulty: sim:b/1 (sim:1) gave a wrong result"
AS_USER = "cd /home/ada; runuser --user ada --"


@pytest.fixture(scope="module")
def nodes():
    with hosts("head", "b") as (head, b):
        install, record = blocks(PAGE, "Slurm")[0].splitlines()
        key = secrets.token_hex(32)
        head(SIMULATED + record.replace(" record ", f" record {shlex.join(SMALL_GATE)} "))
        b("base64 -d | tar -C / -x", input=head("tar -C / -c etc/samebits/golden | base64"))
        for host in (head, b):
            host.write("/etc/slurm/slurm.conf", CLUSTER + (DEPLOY / "slurm/slurm.conf").read_text())
            host.write("/etc/slurm/gres.conf", "Name=gpu File=/dev/full\n")
            host.write("/etc/munge/munge.key", key)
            host.write("/srv/fleet.py", WORKLOADS)
            configure(host, "")
            host(f"{install}; useradd --create-home --uid 2000 ada; systemctl start munge")
        head("systemctl start slurmctld slurmd")
        b("systemctl start slurmd")
        yield head, b


@pytest.fixture
def slurm(nodes):
    """The same nodes, healthy and idle."""
    head, b = nodes
    configure(b, "")
    head.run("scancel --user ada; scontrol update NodeName=b State=RESUME")
    eventually(lambda: head.run("sinfo --noheader --format %T").stdout == "idle\n")
    return nodes


def configure(host, settings):
    host.write("/etc/samebits/slurm.env", SIMULATED + settings)


def state(head):
    return head("sinfo --noheader --nodes b --format '%T %E'").strip()


def job_on_b(head, options="--gpus 1"):
    head(f"{AS_USER} srun --nodelist b {options} true")


def test_a_job_starts_after_a_check_of_a_healthy_node(slurm):
    head, b = slurm

    def passed():
        return b("journalctl --identifier samebits-gate").count("exit 0: healthy")

    before = passed()
    job_on_b(head)
    eventually(lambda: passed() == before + 1)
    assert not state(head).startswith("drain")


def test_the_prolog_drains_a_faulty_node_and_its_job_runs_elsewhere(slurm):
    head, b = slurm
    configure(b, FAULTY)
    job_on_b(head, options="")  # a job without GPUs is not held up
    head("scontrol update NodeName=head State=DRAIN Reason=wait")
    job = head(f"{AS_USER} sbatch --parsable --gpus 1 --wrap hostname").strip()
    eventually(lambda: state(head).startswith("drained"))
    assert state(head).startswith(REASON)
    head("scontrol update NodeName=head State=RESUME")
    head(f"scontrol update JobId={job} StartTime=now")  # Slurm would wait for two minutes
    eventually(lambda: head.run(f"cat /home/ada/slurm-{job}.out").stdout == "head\n", 300)


def test_the_health_check_drains_an_idle_node_and_keeps_an_earlier_reason(slurm):
    head, b = slurm
    configure(b, FAULTY)
    head("scontrol update NodeName=b State=DRAIN Reason='a new fan'")
    b("env -i /opt/samebits/bin/samebits-gate")
    assert state(head) == "drained a new fan"
    head("scontrol update NodeName=b State=RESUME")
    b("systemctl restart slurmd")  # which runs the health check at once
    eventually(lambda: state(head).startswith(REASON))


@pytest.mark.parametrize(
    "settings",
    [
        "GOLDEN=/srv/none",
        "OPTIONS=--misspelt",
        "OPTIONS='no closing quote",
        "export PYTHONHOME=/srv/none",  # Python cannot start, and exits 1
    ],
)
def test_nothing_else_drains_a_node(slurm, settings):
    head, b = slurm
    configure(b, settings)
    job_on_b(head)
    b("env -i /opt/samebits/bin/samebits-gate")
    assert not state(head).startswith("drain")


def test_the_recipe_compares_the_nodes_of_an_allocation_and_leaves_nothing(slurm):
    head, b = slurm
    b(f"touch {FAULT}")
    recipe = "/srv/checkout/deploy/slurm/sweep.sbatch /srv/fleet.py --config default"
    done = head.run(f"{AS_USER} sbatch --wait --nodes 2 --output report {recipe} --fail-on warning")
    report = b("cat /home/ada/report")  # the job's first node
    assert (done.returncode, "cpu:b" in report, "cpu:head" in report) == (1, True, True), report
    for host in slurm:
        eventually(lambda host=host: "ada" not in host("stat --format %U /proc/[0-9]* || true"))
        assert host("find /tmp /home/ada -name 'samebits.??????' -o -name 'ray*' -prune") == ""
