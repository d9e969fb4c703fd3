"""Write the references for the commands and the job options from the code. A test checks them.

python scripts/write_reference.py
"""

from copy import copy
from pathlib import Path
from typing import get_args

import click
import msgspec

from distopt.cli import distopt
from distopt.cli.job_flags import add_job_flags
from distopt.config.builder import get_literal_choices
from distopt.config.options import JobOptions, ValidationOptions

DOCS_DIRECTORY = Path(__file__).parent.parent / "docs"
NOTICE = "<!-- Written by scripts/write_reference.py. -->"
JOB_FLAGS = {flag.name: flag for flag in click.command()(add_job_flags()(lambda: None)).params}

COMMANDS_INTRODUCTION = """\
# Commands

Results go to stdout and progress to stderr. The exit status is 0 on success, 1 on failure, 2 for
bad input, and 128 plus the number of a signal that stopped the command: 130 after Ctrl-C, 143 after
SIGTERM. `worker`, `server`, `coordinator` and `dashboard` exit with 0 on SIGTERM or SIGHUP.

Four environment variables apply to all the commands, and to Python:

| Variable | Meaning | Default |
|---|---|---|
| `DISTOPT_MONGO` | The address of a [server](clusters.md) | The embedded server: a private \
MongoDB that runs while a command needs it |
| `DISTOPT_HOME` | Where the embedded server keeps its jobs | The platform's data directory |
| `DISTOPT_CACHE` | Where `mongod` and copies of tables are kept | The platform's cache directory |
| `DISTOPT_CACHE_GB` | The size, in GB or as in `500MB`, past which old copies are removed. \
Any that were used in the last \
10 minutes stay. | 10 |
"""
JOB_OPTIONS_INTRODUCTION = """\
# Job options

Each option is a flag of `distopt run` and `distopt submit`, a keyword of `distopt.tune`, and a
key in a YAML job file such as this one:

```yaml
# job.yaml
data: train.csv
target: churn
metric: auc
time: 10m
drop: [colour, day]
validation: {kind: group, column: customer, folds: 5}
params: {max_depth: 8}
```

```sh
distopt run job.yaml --seed 1
```

A flag overrides the file's key. Paths in the file are relative to its directory. A flag marked
`…` may be repeated; its key takes one value or a list, except that `params` and `monotone` take a
mapping. [Change what is searched](spaces.md#give-your-own-ranges) shows how to write `space`.
"""


def render_commands_page():
    root = click.Context(distopt, info_name="distopt", terminal_width=100)
    lines = [NOTICE, COMMANDS_INTRODUCTION]
    for name, command in distopt.commands.items():
        job_flags = [flag for flag in command.params if is_job_flag(flag)]
        reduced_command = copy(command)
        reduced_command.params = [flag for flag in command.params if flag not in job_flags]
        help_text = reduced_command.get_help(click.Context(reduced_command, root, name))
        lines.append(f"## {name}\n\n```text\n{help_text}\n```\n")
        if job_flags:
            lines.append(
                f"It also takes {describe_job_flags({flag.name for flag in job_flags})}.\n"
            )
    return "\n".join(lines)


def is_job_flag(flag):
    """Compare the help too, because `resume --trials` has the name of a job flag."""
    return flag.name in JOB_FLAGS and flag.help == JOB_FLAGS[flag.name].help


def describe_job_flags(included_names):
    """List the included flags or the excluded ones, whichever are fewer."""
    link = "[job options](job-file.md)"
    excluded_names = JOB_FLAGS.keys() - included_names
    if not excluded_names:
        return f"all the {link}"
    if len(included_names) <= len(excluded_names):
        return f"these {link}: {format_flag_list(included_names)}"
    return f"the {link}, except {format_flag_list(excluded_names)}"


def format_flag_list(names):
    return ", ".join(f"`{flag.opts[0]}`" for name, flag in JOB_FLAGS.items() if name in names)


def format_flag_usage(flag):
    if flag.is_flag:
        return ", ".join(f"`{name}`" for name in flag.opts + flag.secondary_opts)
    usage = f"`{flag.opts[0]} {flag.metavar}`" if flag.metavar else f"`{flag.opts[0]}`"
    return f"{usage} …" if flag.multiple else usage


def render_option_rows(struct_type):
    yield "| Key | Flag | Default | Meaning |\n|---|---|---|---|"
    for field in msgspec.structs.fields(struct_type):
        if arguments := get_args(field.type):
            description = arguments[-1].description
            if choices := get_literal_choices(arguments[0]):
                description += " One of " + ", ".join(f"`{choice}`" for choice in choices) + "."
            flag = format_flag_usage(JOB_FLAGS[field.name]) if field.name in JOB_FLAGS else ""
            default = f"`{field.default}`" if isinstance(field.default, int | float | str) else ""
            yield f"| `{field.name}` | {flag} | {default.lower()} | {description} |"


def render_job_file_page():
    keys = {*JobOptions.__struct_fields__, *ValidationOptions.__struct_fields__}
    shorthands = [flag for name, flag in JOB_FLAGS.items() if name not in keys]
    lines = [
        NOTICE,
        JOB_OPTIONS_INTRODUCTION,
        *render_option_rows(JobOptions),
        "\n## Under `validation`\n",
        *render_option_rows(ValidationOptions),
        *(
            f"| `kind` and `column` | {format_flag_usage(flag)} | | {flag.help} |"
            for flag in shorthands
        ),
    ]
    return "\n".join(lines) + "\n"


PAGES = {"commands.md": render_commands_page, "job-file.md": render_job_file_page}

if __name__ == "__main__":
    for name, render_page in PAGES.items():
        (DOCS_DIRECTORY / name).write_text(render_page())
