"""The `ray` command of a rehearsal, in which Ray is held to loopback.

So held, `ray start --address` refuses to run. A worker's options are therefore read by Ray's own
parser, and its node is started as `ray.cluster_utils` starts one. A head runs Ray's own command.
"""

import json
import signal
import sys

from ray._private.node import Node
from ray._private.parameter import RayParams
from ray._private.services import canonicalize_bootstrap_address
from ray.scripts import scripts

if "--head" in sys.argv:
    scripts.main()

given = scripts.start.make_context("ray start", sys.argv[2:]).params
names = ("num_cpus", "num_gpus", "object_store_memory", "node_manager_port")
Node(
    RayParams(
        gcs_address=canonicalize_bootstrap_address(given["address"]),
        resources=json.loads(given["resources"]),
        **{name: given[name] for name in names},
    ),
    head=False,
)
print("Ray runtime started.", flush=True)
signal.pause()
