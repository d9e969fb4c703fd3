"""Numbers have one format, and every metric has a name."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from distopt.reporting.formatting import (
    format_latency,
    format_number,
    format_parameter_value,
    format_percent,
)
from distopt.reporting.sentences import METRIC_NAMES, describe_metric
from distopt.training.parameters import METRICS

FIXED_POINT_FLOATS = st.floats(1e-6, 1e14) | st.floats(-1e14, -1e-6)


def count_decimals(text):
    return len(text.partition(".")[2])


@given(st.floats(-1e300, 1e300))
def test_a_number_keeps_five_digits(value):
    for format_value in (format_number, format_parameter_value):
        assert float(format_value(value).replace(",", "")) == pytest.approx(
            value, rel=5.1e-5, abs=0
        )


@given(FIXED_POINT_FLOATS, st.floats(-1, 1))
def test_gain_has_as_many_decimals_as_its_score(score, fraction):
    texts = format_number(score), format_number(score * fraction, reference=score)
    assert count_decimals(texts[0]) == count_decimals(texts[1]) and "e" not in "".join(texts)


@pytest.mark.parametrize(
    ("actual", "expected"),
    [
        (format_number(-0.4741), "-0.47410"),
        (format_number(57988.8), "57,989"),
        (format_number(-2040, reference=57988.8), "-2,040"),
        (format_number(-1e-9, reference=0.5), "0.00000"),
        (format_number(9.99999), "10.000"),
        (format_parameter_value(0.03), "0.03"),
        (format_parameter_value(100), "100"),
        (format_parameter_value(True), "True"),
        (format_percent(0.0042), "0.42%"),
        (format_latency(0.0000583), "58 µs"),
        (format_latency(0.000999), "1 ms"),
    ],
)
def test_formatted_examples(actual, expected):
    assert actual == expected


def test_only_a_custom_metric_is_described_as_the_users_own():
    assert METRIC_NAMES.keys() == {metric for metrics in METRICS.values() for metric in metrics}
    assert describe_metric("ndcg@5", True) == "NDCG@5; higher is better."
    assert describe_metric("l1", False) == "Mean absolute error (l1); lower is better."
    assert describe_metric("myLoss", False) == "Your own, myLoss; lower is better."
