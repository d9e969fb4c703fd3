"""Read a job's options from YAML, and the parameters for `start_from` from JSON."""

import json
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from distopt.config.limits import (
    CHARACTERS_PER_VALUE,
    MAX_NESTING_DEPTH,
    check_option_size,
    check_value_count,
)
from distopt.errors import InputError
from distopt.system.urls import is_url, redact_url_secrets, require_local_path

MAX_JOB_FILE_BYTES = 1_000_000  # the parser reads about 100 kB a second
MAX_PARAMETER_FILE_BYTES = 20_000_000  # a model's params.json lists each round's learning rate
YAML_COMMENT = re.compile(r"(?<!\S)#.*")
YAML_VALUE = re.compile(r"[\[{]|-(?= -)|[^\s,\[\]{}][^\n,\[\]{}]*")
FILE_REFERENCE = re.compile(r"\.py:\w+$|\.json$")
JOB_FILE_SUFFIXES = (".yaml", ".yml")


def read_job_file(path: Path) -> dict[str, Any]:
    """Return the options in the YAML file at `path`. Its paths are relative to its directory."""
    options = parse_yaml(read_limited_bytes(path, "job file", MAX_JOB_FILE_BYTES), str(path))
    if not isinstance(options, dict):
        raise InputError(f"{path} must hold 'key: value' lines, such as 'target: churn'.")
    for key in options.keys() & {"data", "valid", "test"}:
        if options[key] and not is_url(options[key]):
            options[key] = path.parent / Path(str(options[key])).expanduser()
    options = _resolve_file_references(options, path.parent)
    if start_from := options.get("start_from"):
        sources = start_from if isinstance(start_from, list) else [start_from]
        options["start_from"] = [_resolve_model_directory(item, path.parent) for item in sources]
    return dict(options)


def _resolve_model_directory(source: Any, base_directory: Path) -> Any:
    """Return the path of `source` if it is a model directory; a job name is returned unchanged."""
    if isinstance(source, str | int):
        path = base_directory / Path(str(source)).expanduser()
        return str(path) if (path / "params.json").is_file() else str(source)
    return source


def read_parameter_file(path: Path) -> dict[str, Any]:
    """Return the parameters in `path`: a JSON object of them, or a model's params.json."""
    content = read_limited_bytes(path, "parameter file", MAX_PARAMETER_FILE_BYTES)
    try:
        document = json.loads(content)
    except RecursionError:
        raise InputError(
            f"{path} nests past the limit of {MAX_NESTING_DEPTH} levels. Flatten it."
        ) from None
    except ValueError as error:
        raise InputError(f"{path} cannot be read as JSON: {error}. Correct its syntax.") from None
    match document:
        case {"members": [{"params": dict(params)}, *_]} | {"params": dict(params)} | dict(params):
            check_option_size(params)
            return params
    raise InputError(f'{path} must hold parameters, such as {{"num_leaves": 63}}.')


def parse_yaml(content: bytes, label: str) -> Any:
    """Parse `content` within the size limits of options. `label` names it in an error."""
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError

    # Estimate the value count first: parsing MAX_VALUE_COUNT values takes ten seconds.
    uncommented_text = YAML_COMMENT.sub("", content.decode("latin-1"))
    check_value_count(len(YAML_VALUE.findall(uncommented_text)))
    yaml = YAML(typ="safe", pure=True)
    yaml.max_depth = MAX_NESTING_DEPTH
    try:
        if (root := yaml.compose(content)) is None:
            return None
        check_option_size(root, _get_node_children)  # before merge keys are expanded
        return yaml.constructor.construct_document(root)
    except InputError:
        raise
    except (YAMLError, RecursionError, TypeError, ValueError) as error:
        # The parser's own message quotes the line, which may hold a URL's password.
        mark = getattr(error, "problem_mark", None)
        position = f"line {mark.line + 1}, column {mark.column + 1}: " if mark else ""
        cause = redact_url_secrets(str(getattr(error, "problem", None) or error))
        raise InputError(
            f"{label} is not valid YAML of at most {MAX_NESTING_DEPTH} levels. Correct this: "
            f"{position}{cause}"
        ) from None


def _get_node_children(node: Any) -> Collection[Any]:
    """Return the nodes inside the YAML `node`. A long scalar counts as several."""
    match getattr(node, "id", None):
        case "mapping":
            return [part for pair in node.value for part in pair]
        case "sequence":
            return list(node.value)
        case "scalar":
            return range(len(node.value) // CHARACTERS_PER_VALUE)
    return ()


def read_limited_bytes(path: Path, description: str, max_bytes: int) -> bytes:
    """Return the content of a local file of at most `max_bytes`. Errors call it `description`."""
    require_local_path(path, f"A {description}")
    if not path.is_file():
        raise InputError(f"There is no {description} at {path}. Check the path.")
    if path.stat().st_size > max_bytes:
        raise InputError(f"{path} is past the limit of {max_bytes:,} bytes. Shorten it.")
    return path.read_bytes()


def _resolve_file_references(value: Any, directory: Path) -> Any:
    """Prefix `directory` to each `file.py:name` and `file.json` in `value` that exists there."""
    if isinstance(value, dict):
        return {
            _resolve_file_references(key, directory): _resolve_file_references(item, directory)
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [_resolve_file_references(item, directory) for item in value]
    if isinstance(value, str) and FILE_REFERENCE.search(value):
        file_name = value.partition(":")[0]
        if (directory / file_name).is_file():
            return str(directory / value)
    return value
