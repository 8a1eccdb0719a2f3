"""A Ray cluster that stays on loopback."""

import os
import secrets
import tempfile
from contextlib import contextmanager
from unittest import mock

os.environ |= {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_AUTH_TOKEN": secrets.token_hex(),  # or Ray keeps one in the user's home
    # Whatever its name says, this makes Ray take the loopback address on any system. Otherwise it
    # replaces 127.0.0.1 with the address that has a route to a public DNS server.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
}


@contextmanager
def local_cluster(*cores, store_bytes=200 << 20):
    """Connects this process to a node for each number of cores."""
    import ray
    from ray._private import ray_constants
    from ray._private.node import Node
    from ray.cluster_utils import Cluster

    ray_constants.ENABLE_RAY_CLUSTER = False  # in case Ray was imported before this module
    node = {"node_ip_address": "127.0.0.1", "object_store_memory": store_bytes}
    node["resources"] = {"TPU": 0}  # finding one would ask a metadata server about it
    # Even with the dashboard and usage reports off, this server asks three clouds' metadata
    # services where it is running. It has no other job then.
    with mock.patch.object(Node, "start_api_server"), tempfile.TemporaryDirectory() as folder:
        os.environ["RAY_TMPDIR"] = folder
        cluster = Cluster()
        try:
            head = {"include_dashboard": False, "no_monitor": True}
            cluster.add_node(num_cpus=cores[0], **node, **head)
            for count in cores[1:]:
                cluster.add_node(num_cpus=count, **node)
            ray.init(address=cluster.address, _node_ip_address="127.0.0.1")
            ray.data.DataContext.get_current().enable_progress_bars = False
            yield
        finally:
            ray.shutdown()
            cluster.shutdown()
