"""One more node on 127.0.0.1, started as `ray.cluster_utils` does it. `ray start` adds none to a loopback cluster.

python node.py ADDRESS CPUS GPUS
"""

import signal
import sys

from ray._private.node import Node
from ray._private.parameter import RayParams

address, cpus, gpus = sys.argv[1:]
settings = RayParams(
    gcs_address=address,
    num_cpus=int(cpus),
    num_gpus=int(gpus),
    object_store_memory=1 << 28,
    min_worker_port=0,
    max_worker_port=0,
    dashboard_agent_listen_port=None,
    include_log_monitor=False,
)
node = Node(settings, head=False)
print("Ray runtime started", flush=True)
signal.pause()
