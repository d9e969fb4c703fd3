"""Serialize the large outputs of tasks: raw scores and models."""

import io
from pathlib import Path

import msgspec
import numpy as np

from distopt.data.arrays import Array
from distopt.runtime.documents import GeneratorEntry

RawScores = dict[str, Array]
"""Raw scores of each split's validation rows by `str(split_index)`, and of the test holdout."""
TEST_HOLDOUT_KEY = "set_aside"  # part of the stored format


def pack_scores(scores: RawScores) -> bytes:
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **scores)
    return buffer.getvalue()


def load_scores(path: Path) -> RawScores:
    with np.load(path) as archive:
        return dict(archive)


def pack_model(text: str, generators: list[GeneratorEntry]) -> bytes:
    """Return the model `text` and, after a NUL byte, any feature `generators` as JSON."""
    if not generators:
        return text.encode()
    return text.encode() + b"\0" + msgspec.json.encode(generators)


def unpack_model(blob: bytes) -> tuple[str, list[GeneratorEntry]]:
    text, _, generators = blob.partition(b"\0")
    return text.decode(), msgspec.json.decode(generators or b"[]")
