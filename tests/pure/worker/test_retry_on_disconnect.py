"""Database calls are retried during an outage, with a capped delay and one warning."""

import time
from unittest.mock import Mock

import pytest

from distopt.errors import DistoptError
from distopt.storage.errors import (
    MAX_RETRY_DELAY_SECONDS,
    MIN_RETRY_DELAY_SECONDS,
    DatabaseUnreachableError,
    retry_on_disconnect,
)

OUTAGE_ERROR = DatabaseUnreachableError("No connection.")


def test_retries_have_jittered_capped_delays_and_log_one_warning(monkeypatch, caplog):
    delays = []
    monkeypatch.setattr(time, "sleep", delays.append)
    assert retry_on_disconnect(Mock(side_effect=[OUTAGE_ERROR] * 20 + ["result"])) == "result"
    assert len(set(delays)) == 19
    assert MIN_RETRY_DELAY_SECONDS <= min(delays) < max(delays) <= MAX_RETRY_DELAY_SECONDS
    assert caplog.text.count("Trying again") == 1


def test_last_error_is_raised_after_the_timeout():
    with pytest.raises(DatabaseUnreachableError, match="No connection"):
        retry_on_disconnect(Mock(side_effect=OUTAGE_ERROR), timeout_seconds=0.05)


@pytest.mark.parametrize("outage_count", [0, 1])
def test_permanent_error_is_not_retried(outage_count):
    action = Mock(side_effect=[OUTAGE_ERROR] * outage_count + [DistoptError("Access denied.")])
    with pytest.raises(DistoptError, match="Access denied"):
        retry_on_disconnect(action)
    assert action.call_count == outage_count + 1
