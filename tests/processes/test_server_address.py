"""The address that `distopt server` prints remains valid after a restart."""

import shlex
import socket

import pytest
from helpers import find_free_port, wait_until


@pytest.mark.skipif(not socket.has_dualstack_ipv6(), reason="this machine has no IPv6")
def test_address_is_unchanged_after_restart_on_ipv6(local_cluster):
    port = find_free_port()
    addresses = []
    for bind in ("0.0.0.0", "::"):
        server = local_cluster.start(
            "server", "--bind", bind, "--port", port, "--advertise", "localhost"
        )
        addresses.append(shlex.split(wait_until(server.out))[0].removeprefix("DISTOPT_MONGO="))
        assert local_cluster.run_json("jobs", "--mongo", addresses[0]) == []
        server.terminate()
        assert server.wait() == 0
    assert addresses[0] == addresses[1]
