"""Format numbers, times and names for reports."""

import math
import re
from datetime import datetime

MAX_LISTED_NAME_COUNT = 8  # in one line
SIGNIFICANT_DIGITS = 5  # the best trials seldom differ before the fourth
MAX_DECIMALS = 10  # beyond this many places on either side of the point, an exponent is clearer
CONTROL_CHARACTERS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
TRAILING_ZEROS = re.compile(r"\.0*$|(\.\d*[1-9])0+$")


def escape_control_characters(text: object) -> str:
    """Replace control characters other than newline, which a terminal would obey, by escapes."""
    return CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], str(text))


def format_number(value: float | None, reference: float | None = None) -> str:
    """Format a measurement. For a difference, pass the score as `reference` to get its decimals."""
    if value is None:
        return "–"
    scale = max(abs(value), abs(reference or 0))
    if not scale or not math.isfinite(scale):
        return f"{value:zg}"
    precision = SIGNIFICANT_DIGITS - 1
    exponent = int(f"{scale:.{precision}e}".partition("e")[2])
    decimals = precision - exponent
    if abs(decimals) > MAX_DECIMALS:
        return f"{value:.{precision}e}"
    return f"{value:z,.{max(decimals, 0)}f}"


def format_parameter_value(value: object) -> str:
    """Format a value that was chosen rather than measured, so without trailing zeros."""
    if value is None:
        return "–"
    if isinstance(value, bool) or not isinstance(value, int | float):
        return str(value)
    return TRAILING_ZEROS.sub(r"\1", format_number(value))


def format_percent(fraction: float) -> str:
    decimals = 2 if 0 < abs(fraction) < 0.01 else 1
    return f"{fraction:z,.{decimals}%}"


def format_timestamp(iso_text: str) -> str:
    return f"{datetime.fromisoformat(iso_text):%Y-%m-%d %H:%M} UTC"


def format_latency(seconds: float) -> str:
    """Round to two significant digits, because a prediction's timing is no more repeatable."""
    seconds = float(f"{seconds:.2g}")
    if seconds < 1e-3:
        return f"{format_parameter_value(seconds * 1e6)} µs"
    return f"{format_parameter_value(seconds * 1e3)} ms"


def format_duration(seconds: float) -> str:
    minutes, whole_seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours}h {minutes}m"
    if minutes:
        return f"{minutes}m {whole_seconds}s"
    return f"{whole_seconds}s"


def capitalize_first_letter(text: str) -> str:
    return text[:1].upper() + text[1:]


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_truncated_names(names: list[str], limit: int = MAX_LISTED_NAME_COUNT) -> str:
    text = ", ".join(names[:limit])
    return f"{text} and {len(names) - limit:,} more" if len(names) > limit else text
