"""Convert a `JobReport` to its documented JSON form."""

from typing import Any

import msgspec

from distopt.export.manifest import serialize_manifest
from distopt.schemas.report import JobReport


def serialize_report(report: JobReport) -> dict[str, Any]:
    """Return what `distopt report --json` prints, as builtins."""
    document: dict[str, Any] = msgspec.to_builtins(report)
    if report.final_model:
        document["final"] = serialize_manifest(report.final_model)
    if report.incumbent_model:
        document["standing"] = serialize_manifest(report.incumbent_model)
    return document
