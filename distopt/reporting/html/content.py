"""The data model of a page, which is sent as JSON to the scripts in static/.

The scripts insert every string as a text node, so none needs HTML escaping.
"""

from typing import Any, Literal

from msgspec import Struct

from distopt.schemas import Params

type PlotlyObject = dict[str, Any]
"""A trace, an axis or another part of a plotly figure."""

type CellStyle = Literal["success", "error", "active", "muted"]
"""The name of a class in page.css."""


class Cell(Struct, omit_defaults=True):
    """A formatted value in a table."""

    text: str
    sort_key: float | None = None
    """If None, the cell is sorted by `text`."""
    style: CellStyle | None = None
    note: str | None = None
    """Shown in a small font under `text`."""
    bar_fraction: float | None = None
    """The fraction of the cell's width that a background bar fills."""
    link_query: dict[str, str] | None = None
    """The query parameters of the dashboard page that the cell links to."""


type Row = list[Cell | str | float | list[Any] | None]


class Column(Struct, omit_defaults=True):
    name: str
    is_numeric: bool = False
    is_hidden: bool = False
    """If True, the column appears only in the details of an expanded row."""
    group: str | None = None
    """An expanded row shows each group of columns as one JSON object."""


class ChartView(Struct):
    """One of the plotly figures between which a chart's selector switches."""

    name: str
    caption: str
    traces: list[PlotlyObject]
    layout: PlotlyObject


class Card(Struct, tag=True, kw_only=True):
    title: str
    """Unique in its section: it identifies the card across refreshes."""
    is_wide: bool = False


class TextCard(Card):
    definitions: list[tuple[str, str]] = []
    """(label, text) pairs."""
    snippets: list[tuple[str, str]] = []
    """(caption, code) pairs."""


class ChartCard(Card):
    views: list[ChartView]
    """The first is selected by default."""
    height_pixels: int = 300


class TableCard(Card):
    caption: str
    columns: list[Column]
    rows: list[Row]
    """The text of a row's first cell is the row's id."""
    shared_values: dict[str, Params] = {}
    """For each column group, the values that are equal in all rows and so have no column."""
    page_size: int = 12


class Section(Struct):
    title: str
    cards: list[Card]


class StatusBar(Struct):
    state: Cell
    text: str = ""
    completed_fraction: float | None = None


class KeyFigure(Struct):
    """A number that is shown in a large font under the page's title."""

    label: str
    value: Cell
    note: str


class Page(Struct, kw_only=True):
    name: str
    """Shown in the browser's tab and in the navigation bar."""
    title: str
    subtitle: str = ""
    is_live: bool = True
    """If False, the dashboard polls less often."""
    status_bar: StatusBar | None = None
    alerts: list[str] = []
    key_figures: list[KeyFigure] = []
    sections: list[Section] = []


def build_numeric_columns(*names: str) -> list[Column]:
    return [Column(name, is_numeric=True) for name in names]


def build_sections(cards_by_title: dict[str, list[Card | None]]) -> list[Section]:
    """Return a section for each title that has at least one card other than None."""
    sections = [
        Section(title, [card for card in cards if card is not None])
        for title, cards in cards_by_title.items()
    ]
    return [section for section in sections if section.cards]
