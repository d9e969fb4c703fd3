"""A flag that cannot take effect is rejected."""

import pytest
from click.testing import CliRunner

from distopt.cli import distopt


@pytest.mark.parametrize(
    ("command", "flag"),
    [
        ("resume job --detach --out model", "--out"),
        ("resume job --detach --workers 2", "--workers"),
        ("resume job --detach --trust-code", "--trust-code"),
        ("worker --idle-time 1m", "--exit-when-idle"),
        ("report --code --json", "--json"),
    ],
)
def test_flag_without_effect_is_rejected(command, flag):
    result = CliRunner().invoke(distopt, command)
    assert result.exit_code == 2 and flag in result.stderr
