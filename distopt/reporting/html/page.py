"""Render the HTML templates: the standalone report, the dashboard and the notebook summary."""

from pathlib import Path

import msgspec
import plotly
from jinja2 import Environment, FileSystemLoader

from distopt.reporting.details_section import build_detail_sections
from distopt.reporting.html.job_page import build_job_page, build_key_figures
from distopt.reporting.overview_section import build_overview
from distopt.schemas.report import JobReport
from distopt.storage.view import JobView

TEMPLATE_DIRECTORY = Path(__file__).parent
TEMPLATES = Environment(
    loader=FileSystemLoader(TEMPLATE_DIRECTORY),
    autoescape=True,
    trim_blocks=True,
    lstrip_blocks=True,
)
VENDOR_ASSETS = ("preact.js", "preact-hooks.js", "htm.js", "table-core.js")
PROJECT_ASSETS = ("page.css", "dom.js", "chart.js", "table.js", "page.js")
ASSET_PATHS = {
    "plotly.js": Path(plotly.__file__).with_name("package_data") / "plotly.min.js",
    **{name: TEMPLATE_DIRECTORY / "static" / "vendor" / name for name in VENDOR_ASSETS},
    **{name: TEMPLATE_DIRECTORY / "static" / name for name in PROJECT_ASSETS},
}
"""In load order."""


def render_standalone_page(view: JobView, report: JobReport) -> str:
    """Return one HTML document with the job's page and all assets inlined, for offline use."""
    page_json = msgspec.json.encode(build_job_page(view, report)).decode()
    # "<" is the only character that can end the enclosing script element early.
    page_json = page_json.replace("<", "\\u003c")
    return TEMPLATES.get_template("page.html").render(
        name=report.job_name, page_json=page_json, asset_paths=ASSET_PATHS
    )


def render_dashboard_shell() -> str:
    """Return an HTML document that links to the assets, and polls for its content."""
    return TEMPLATES.get_template("page.html").render(name="Dashboard", asset_paths=ASSET_PATHS)


def render_notebook_summary(report: JobReport) -> str:
    """Return an HTML fragment without scripts, which GitHub and untrusted notebooks do not run."""
    return TEMPLATES.get_template("notebook.html").render(
        overview=build_overview(report),
        key_figures=build_key_figures(report),
        sections=build_detail_sections(report),
        code=report.code,
    )
