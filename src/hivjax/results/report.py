"""The one HTML report: a subject supplies words, figures and tables, and this lays them out."""

import base64
import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import jinja2
import matplotlib as mpl
import pandas as pd
from matplotlib.figure import Figure

from hivjax.results.plots import STYLE
from hivjax.results.text import format_cell

_MOST_ROWS = 300


@dataclass
class Section:
    title: str
    paragraphs: Sequence[str] = ()
    figures: Sequence[Figure] = ()
    tables: Sequence[pd.DataFrame] = ()


@dataclass
class Report:
    title: str
    answer: Sequence[str]
    sections: list[Section] = field(default_factory=list)


def _encoded(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=110)
    return base64.b64encode(buffer.getvalue()).decode()


def render(build: Callable[[], Report], run: dict[str, Any]) -> str:
    pages = jinja2.Environment(loader=jinja2.PackageLoader("hivjax.results", "."), autoescape=True, trim_blocks=True)
    pages.filters |= {"png": _encoded, "cell": format_cell}
    with mpl.rc_context(STYLE):
        return pages.get_template("report.html.jinja").render(report=build(), run=run, most_rows=_MOST_ROWS)
