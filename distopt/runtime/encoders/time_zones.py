"""Convert between instants and local times. Both are seconds since 1970."""

import re
from datetime import datetime, timedelta, timezone, tzinfo
from functools import cache
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np

from .base import SAMPLE_ROW_COUNT, CellError, Floats

TRANSITION_STEP_SECONDS = 900  # a zone's offset changes only at a multiple of 15 minutes
INSTANT_RANGE = (-62_135_400_000, 253_402_100_000)  # `datetime`'s range, less two days at each end
NUMERIC_OFFSET = re.compile(r"([-+])(\d\d?)(?::?(\d\d))?(?::?(\d\d))?", re.A)
HOURS_BY_ABBREVIATION = {
    "Z": 0,
    "UT": 0,
    "UTC": 0,
    "GMT": 0,
    "WET": 0,
    "WEST": 1,
    "BST": 1,
    "JST": 9,
    "CET": 1,
    "CEST": 2,
    "EET": 2,
    "EEST": 3,
    "AEST": 10,
    "AEDT": 11,
    "EST": -5,
    "EDT": -4,
    "CST": -6,
    "CDT": -5,
    "MST": -7,
    "MDT": -6,
    "PST": -8,
    "PDT": -7,
}
DAYLIGHT_SAVING_ZONES = (
    *("America/New_York", "America/Chicago", "America/Denver", "America/Los_Angeles"),
    *("America/Anchorage", "America/Halifax", "America/St_Johns", "America/Mexico_City"),
    *("America/Sao_Paulo", "America/Santiago", "Europe/London", "Europe/Berlin", "Europe/Athens"),
    *("Europe/Moscow", "Africa/Cairo", "Asia/Jerusalem", "Asia/Tehran", "Australia/Sydney"),
    *("Australia/Adelaide", "Pacific/Auckland"),
)


def parse_utc_offset(text: str) -> float:
    """Return the seconds east of UTC for text such as '-05:00' or 'GMT', or NaN if unknown."""
    if not (match := NUMERIC_OFFSET.fullmatch(text)):
        return HOURS_BY_ABBREVIATION.get(text.upper(), np.nan) * 3600
    hours, minutes, seconds = map(int, match.groups("0")[1:])
    total = hours * 3600 + minutes * 60 + seconds
    if hours >= 24:
        return np.nan
    return -total if match[1] == "-" else total


@cache
def load_time_zone(name: str) -> tzinfo:
    """Return the zone for an IANA name or a fixed offset such as '+09:00'."""
    if name == "UTC" or NUMERIC_OFFSET.fullmatch(name):
        return timezone(timedelta(seconds=parse_utc_offset(name)))
    try:
        return ZoneInfo(name)
    except ZoneInfoNotFoundError:
        raise CellError(
            f"The time zone {name!r} is not in this machine's database. Run: pip install tzdata"
        ) from None


def get_utc_offset(instant: float, time_zone: str) -> float:
    """Return the seconds by which `time_zone` is east of UTC at `instant`."""
    clipped = min(max(instant, INSTANT_RANGE[0]), INSTANT_RANGE[1])
    step_start = clipped // TRANSITION_STEP_SECONDS * TRANSITION_STEP_SECONDS
    offset = datetime.fromtimestamp(step_start, load_time_zone(time_zone)).utcoffset()
    return (offset or timedelta()).total_seconds()


def get_utc_offsets(instants: Floats, time_zone: str) -> Floats:
    """Return `get_utc_offset` for each of `instants`, and 0 for NaN."""
    steps, inverse = np.unique(
        np.nan_to_num(instants) // TRANSITION_STEP_SECONDS, return_inverse=True
    )
    starts = (steps * TRANSITION_STEP_SECONDS).tolist()
    offsets: Floats = np.array([get_utc_offset(start, time_zone) for start in starts])[inverse]
    return offsets


def convert_to_local(instants: Floats, time_zone: str | None) -> Floats:
    """Return the local times in `time_zone`. Values with no zone are local times already."""
    return instants + get_utc_offsets(instants, time_zone) if time_zone else instants


def convert_to_instants(local_times: Floats, time_zone: str) -> Floats:
    """Return the instants at which the clock of `time_zone` shows `local_times`."""
    estimates = local_times - get_utc_offsets(local_times, time_zone)
    return local_times - get_utc_offsets(estimates, time_zone)


def infer_time_zone(local_times: Floats, utc_offsets: Floats) -> str | None:
    """Return a zone whose rules give `utc_offsets`, or else the most frequent offset.

    `utc_offsets` is NaN for a cell that has none. If no cell has one, return None.
    """
    rows = np.flatnonzero(~np.isnan(utc_offsets))
    if not len(rows):
        return None
    distinct, first, counts = np.unique(utc_offsets[rows], return_index=True, return_counts=True)
    if len(distinct) > 1:
        rows = np.append(rows[first], rows[:: len(rows) // SAMPLE_ROW_COUNT + 1])
        instants = local_times[rows] - utc_offsets[rows]
        for name in DAYLIGHT_SAVING_ZONES:
            if np.array_equal(get_utc_offsets(instants, name), utc_offsets[rows]):
                return name
    return str(timezone(timedelta(seconds=distinct[counts.argmax()]))).removeprefix("UTC") or "UTC"
