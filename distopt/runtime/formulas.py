"""Escape text that a spreadsheet would evaluate as a formula (CSV injection)."""

import re

# A signed number or label such as -1, +ve or -5 to 0 is harmless.
FORMULA_PATTERN = r"(?s)^([=@\t\r]|[-+].*[(|!=])"


def escape_formula(value: object) -> object:
    """Return `value`, with a leading apostrophe if it is text that matches `FORMULA_PATTERN`."""
    return f"'{value}" if isinstance(value, str) and re.match(FORMULA_PATTERN, value) else value
