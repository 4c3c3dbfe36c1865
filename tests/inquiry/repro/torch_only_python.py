"""A Python that has torch and what torch itself requires, and nothing else."""

import json
import os
import subprocess
import sysconfig
import venv
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

# Importing torch, and what its transforms load, costs more than a script does,
# so one process does it for them all.
_FORKING = """
import gc, json, os, runpy, sys
gc.disable()
import torch, torch._dynamo, torch._decomp.decompositions_for_jvp
statuses = []
for script, variables in json.loads(sys.argv.pop(1)):
    reading, writing = os.pipe()
    if not (child := os.fork()):
        os.dup2(writing, 1), os.dup2(writing, 2)
        os.environ.update(variables)
        runpy.run_path(script, run_name="__main__")
        sys.exit(99)
    os.close(writing)
    with open(reading) as output:
        said = output.read()
    statuses.append((os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), said))
print(json.dumps(statuses))
"""


class TorchOnlyPython:
    def __init__(self, folder):
        venv.create(folder, symlinks=True)
        self.folder, self.python = folder, folder / "bin" / "python"
        packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(folder)}))
        waiting, seen = ["torch"], set()
        while waiting:
            if (name := waiting.pop()) in seen:
                continue
            seen.add(name)
            found = metadata.distribution(name)
            for top in {file.parts[0] for file in found.files} - {"..", "__pycache__"}:
                if not (packages / top).exists():
                    (packages / top).symlink_to(found.locate_file(top))
            needs = map(Requirement, found.requires or ())
            waiting += [r.name for r in needs if not r.marker or r.marker.evaluate({"extra": ""})]

    def run(self, *arguments, **variables):
        environment = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"} | variables
        command = [self.python, *map(str, arguments)]
        return subprocess.run(
            command, cwd=self.folder, env=environment, capture_output=True, text=True
        )

    def statuses(self, scripts):
        """From folders with their variables, to each script's status and what it printed."""
        given = [(str(folder / "repro.py"), variables) for folder, variables in scripts.values()]
        done = self.run("-c", _FORKING, json.dumps(given))
        assert done.returncode == 0, done.stderr
        return dict(zip(scripts, json.loads(done.stdout), strict=True))
