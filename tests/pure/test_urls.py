"""Removal of credentials from URLs and from error messages."""

import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st

from distopt import InputError
from distopt.config.job_file import read_job_file
from distopt.data.location import format_location, parse_location
from distopt.system.urls import redact_url_secrets

ADDRESSES = ["bucket/a.csv", "host:9000/b/day=1/", "[::1]:80/a.csv"]
USERNAMES = st.text("abXY09", min_size=1).map("k{}".format)


@given(
    USERNAMES, st.text("ab09/+=%:?#"), st.sampled_from(ADDRESSES), st.text("ab=&/%+:@", min_size=1)
)
def test_login_and_query_are_removed(user, password, address, query):
    url = f"s3://{user}:p{password}@{address}"
    assert format_location(url) == format_location(f"s3://{address}?{query}") == f"s3://{address}"
    assert format_location(f"{url}?{query}") == f"s3://{address}"
    assert (
        redact_url_secrets(f"Cannot parse '{url}' at all")
        == f"Cannot parse 's3://{address}' at all"
    )
    assert repr(pickle.loads(pickle.dumps(parse_location(url)))) == f"s3://{address}"


@pytest.mark.parametrize(
    "url", ["s3://b/me@work/a.csv", "http://h:80/a@b.csv", "abfss://container@account/a.csv"]
)
def test_at_sign_outside_login_is_preserved(url):
    assert format_location(url) == url


@pytest.mark.parametrize("lines", ["data: {0}\ndata: {0}2", "data: {0}: x", "data: '{0}"])
def test_yaml_error_omits_password(lines, tmp_path):
    path = tmp_path / "job.yaml"
    path.write_text(lines.format("s3://key:hunter@bucket/a.csv"))
    with pytest.raises(InputError, match=r"line \d") as caught:
        read_job_file(path)
    assert "hunter" not in str(caught.value)
