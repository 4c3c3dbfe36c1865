"""The cgroups whose limits hold for this process."""

from collections.abc import Iterator
from pathlib import Path


def own_cgroups(controller: str, root: Path) -> Iterator[tuple[Path, int]]:
    """Yield our cgroup and its ancestors, each with its cgroup version.

    A container may see its own cgroup at the top.
    """
    try:
        lines = (root / "proc/self/cgroup").read_text(errors="replace").splitlines()
    except OSError:
        return
    for line in lines:
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            mount = root / "sys/fs/cgroup" / (controller if controllers else "")
            own = Path(name.lstrip("/"))
            yield from ((mount / each, 1 if controllers else 2) for each in (own, *own.parents))
