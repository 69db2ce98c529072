"""Draw a report as a matplotlib figure. Importing this package imports matplotlib.

Each value of `Report.view` names a module here, with a function `draw_report(report, figure)`.
"""

import importlib
import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from resample_cli.locks import ForkSafeLock
from resample_cli.reporting.report import Report

_RC_PARAMS: dict[Any, Any] = {
    "text.parse_math": False,  # a column may be called $x$
    "text.usetex": False,
    "svg.hashsalt": "resample",  # with no date in the metadata, a rerun then gives the same bytes
    "svg.fonttype": "none",
    "pdf.fonttype": 42,
    "font.size": 10,
    "axes.titlesize": 11,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}
_METADATA_WITHOUT_DATE = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}
_style_lock = ForkSafeLock()  # matplotlib's rcParams are process-wide


class NotebookFigure(Figure):
    """A figure that a notebook displays without pyplot, whose global state stays untouched."""

    def _repr_png_(self) -> bytes:
        return _encode_figure(self, "png", dpi=100)


def create_figure(report: Report) -> Figure:
    """Return a new figure of the report."""
    with _apply_style(), np.errstate(all="ignore"):
        figure = NotebookFigure(layout="constrained")
        importlib.import_module(f"{__name__}.{report.view}").draw_report(report, figure)
    return figure


def render_image(report: Report, image_format: str) -> bytes:
    """Return the report's figure as the content of a "png", "svg" or "pdf" file."""
    return _encode_figure(create_figure(report), image_format, dpi=150)


def _encode_figure(figure: Figure, image_format: str, dpi: int) -> bytes:
    buffer = io.BytesIO()
    with _apply_style():
        figure.savefig(buffer, format=image_format, dpi=dpi, metadata=_METADATA_WITHOUT_DATE.get(image_format))
    return buffer.getvalue()


@contextmanager
def _apply_style() -> Iterator[None]:
    # matplotlib warns of glyphs that its font lacks, and draws boxes for them.
    with _style_lock.hold(), matplotlib.rc_context(_RC_PARAMS), warnings.catch_warnings(action="ignore"):
        yield
