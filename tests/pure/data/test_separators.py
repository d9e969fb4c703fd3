"""The separator of delimited text is detected without expected column names."""

import csv
import io
import random

import pytest

from distopt.data.readers.delimited.separators import detect_separator
from distopt.runtime.file_formats import SEPARATORS

CELL_GENERATORS = [
    lambda rng: str(rng.randrange(1000)),
    lambda rng: f"{rng.uniform(-50, 50):.2f}",
    lambda rng: f"{rng.uniform(0, 50):.2f}".replace(".", ","),
    lambda rng: f"{rng.uniform(1e3, 1e7):,.2f}",
    lambda rng: rng.choice(["red", "dark green", "", "Köln"]),
    lambda rng: rng.choice(["Smith, John", "Doe, Jane"]),
    lambda rng: rng.choice(["a|b", "a", "a|b|c", "x;y"]),
    lambda rng: rng.choice(['a 5" disk', "two\nlines", "yes, no; maybe", "plain"]),
    lambda rng: f"2024-03-{rng.randrange(10, 29)} 18:00",
]


def generate_lines(seed, separator):
    rng, text = random.Random(seed), io.StringIO()
    generators = rng.choices(CELL_GENERATORS, k=rng.randrange(3, 9))
    quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    writer = csv.writer(text, delimiter=separator, quoting=quoting, lineterminator="\n")
    if rng.random() < 0.3:
        text.write("Sales, by region; 2024\n")
    if rng.random() < 0.5:
        writer.writerow(f"column {index}" for index in range(len(generators)))
    writer.writerows([generate(rng) for generate in generators] for _ in range(15))
    return text.getvalue().splitlines(keepends=True)


@pytest.mark.parametrize("separator", SEPARATORS)
def test_separator_of_generated_tables(separator):
    detected = {seed: detect_separator(generate_lines(seed, separator)) for seed in range(150)}
    assert {seed: actual for seed, actual in detected.items() if actual != separator} == {}


@pytest.mark.parametrize(
    ("line", "expected"),
    [("1,5;2,5", ";"), ("1,5\t2", "\t"), ("1,2,a|b", ","), ("single", ","), ('1, "a; b", 2', ",")],
)
def test_separator_of_ambiguous_lines(line, expected):
    assert detect_separator([line + "\n"] * 5) == expected
