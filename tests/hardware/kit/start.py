"""The archive's `__main__`: unpacks it into a temporary folder, and starts `run` there."""

import os
import subprocess
import sys
import tempfile
import zipfile
from importlib.util import find_spec
from pathlib import Path


def main():
    python = "{}.{}".format(*sys.version_info)
    if find_spec("torch") is None:
        print(f"{sys.executable} has no torch: run the kit with one that has.", file=sys.stderr)
        return 2
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        with zipfile.ZipFile(sys.argv[0]) as archive:
            archive.extractall(folder)
        wheels = folder / "wheels"
        if not (wheels / python).is_dir():
            known = " or ".join(sorted(each.name for each in wheels.glob("3.*")))
            print(f"The kit needs Python {known}, and this is {python}.", file=sys.stderr)
            return 2
        for wheel in (*wheels.glob("any/*"), *wheels.glob(f"{python}/*")):
            # The machine's other libraries, such as scipy, were built for its own numpy.
            if not (wheel.name.startswith("numpy-") and find_spec("numpy")):
                with zipfile.ZipFile(wheel) as archive:
                    archive.extractall(folder / "site")
        paths = [folder / "site", folder / "daemon", folder / "clients" / "python"]
        paths += filter(None, [os.environ.get("PYTHONPATH")])
        variables = {"PYTHONPATH": os.pathsep.join(map(str, paths))}
        # The machine's own plug-ins may need another pytest.
        variables["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
        variables["PYTEST_PLUGINS"] = "xdist.plugin,pytest_timeout"
        command = [sys.executable, "-P", str(folder / "tests/hardware/kit/run.py"), *sys.argv[1:]]
        return subprocess.call(command, env=os.environ | variables)


if __name__ == "__main__":
    sys.exit(main())
