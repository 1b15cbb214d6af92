"""Keeps a Ray cluster on this machine, in a process of its own:  python nodes.py DASHBOARD_PORT METRICS_PORT

Each line of input is a command, "add S3_ENDPOINT" or "kill", and is answered with the node's id.
"""

import os
import sys

from ray.cluster_utils import Cluster

if __name__ == "__main__":
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    dashboard, metrics = map(int, sys.argv[1:])
    # The agent's default port is taken if another Ray runs here, and then no job can be submitted.
    small = {"num_cpus": 1, "object_store_memory": 200_000_000, "dashboard_agent_listen_port": 0}
    cluster = Cluster()
    try:
        node = cluster.add_node(
            include_dashboard=True,
            dashboard_host="127.0.0.1",
            dashboard_port=dashboard,
            metrics_export_port=metrics,
            **small,
        )
        print(node.node_id, file=answers)
        for line in sys.stdin:
            if line.startswith("add"):
                os.environ["AWS_ENDPOINT_URL"] = line.split()[1]
                node = cluster.add_node(**small)
            else:
                cluster.remove_node(node, allow_graceful=False)
            print(node.node_id, file=answers)
    finally:
        cluster.shutdown()
