"""The embedded server's `server.json` and listen arguments."""

import json

import pytest

from distopt.server.network import build_listen_arguments
from distopt.server.state import read_server_state, write_server_state


def test_state_file_preserves_keys_of_released_versions(tmp_path):
    released_state = {
        "password": "secret",
        "series": "8.3",
        "port": 27317,
        "authority": "PEM",
        "advertised": "node1",
        "host": "127.0.0.1",
    }
    path = tmp_path / "server.json"
    path.write_text(json.dumps(released_state))
    write_server_state(tmp_path, read_server_state(tmp_path))
    assert json.loads(path.read_text()) == released_state | {"command": []}


@pytest.mark.parametrize(
    ("bind", "expected"),
    [
        ("127.0.0.1", "127.0.0.1"),
        ("0.0.0.0", "0.0.0.0"),
        ("192.0.2.1", "127.0.0.1,192.0.2.1"),
        ("::1", "::1"),
        ("::", "0.0.0.0,::"),
    ],
)
def test_listen_arguments_include_an_address_for_local_clients(bind, expected):
    arguments = build_listen_arguments(bind, 27317)
    assert arguments[:4] == ["--bind_ip", expected, "--port", "27317"]
    assert ("--ipv6" in arguments) == (":" in bind)
