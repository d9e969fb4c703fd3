"""Parse durations such as 90s or 1h30m."""

import math
import re
from datetime import timedelta

from distopt.errors import InputError

UNIT_SECONDS = {"us": 1e-6, "ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
DURATION_PART = r"(\d+(?:\.\d+)?)\s*([mu]s|[smhdw])(?:ec(?:ond)?|in(?:ute)?|our|r|ay|eek)?s?\s*"


def parse_duration(value: object, option: str) -> float:
    """Return `value` in seconds. It is a string such as '1h30m', a timedelta or a number."""
    if isinstance(value, timedelta):
        value = value.total_seconds()
    text = f"{value:f}" if isinstance(value, float) else str(value)
    text = re.sub("[µμ]", "u", text.strip().lower())
    if re.fullmatch(r"\d+(\.\d+)?", text):
        text += "s"
    if re.fullmatch(f"(?:{DURATION_PART})+", text):
        parts = re.findall(DURATION_PART, text)
        seconds = sum(float(amount) * UNIT_SECONDS[unit] for amount, unit in parts)
        if 0 < seconds < math.inf:
            return seconds
    raise InputError(f"{option} is {value!r}. Give a length of time such as 90s, 10m or 2h.")
