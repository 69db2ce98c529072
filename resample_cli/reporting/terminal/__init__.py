"""Render a report as text for a terminal or a notebook.

Each value of `Report.view` names a module here, with a function `print_report(report, page)`.
"""

import importlib
import io
from collections.abc import Callable
from typing import Any, TextIO

from rich.console import Console

from resample_cli.reporting.report import Report
from resample_cli.reporting.terminal.page import Page

_FIXED_WIDTH = 80  # for anything but a terminal, so that a rerun gives the same bytes
_MAX_WIDTH = 120
_HTML_TEMPLATE = '<pre style="line-height: 1.15; overflow-x: auto; white-space: pre">{code}</pre>'


def render_table(report: Report, stream: TextIO | None) -> bytes:
    """Return the output in the encoding of `stream`. If that is a terminal, it gets colors and its own width."""
    is_terminal = stream is not None and stream.isatty()
    width = min(Console().width, _MAX_WIDTH) if is_terminal else _FIXED_WIDTH
    buffer = io.BytesIO()
    file = io.TextIOWrapper(buffer, stream.encoding if stream else "utf-8", errors="backslashreplace")
    _print_view(report, file=file, width=width, force_terminal=is_terminal)
    file.flush()
    return b"".join(line.rstrip(b" ") + b"\n" for line in buffer.getvalue().splitlines())


def render_text(report: Report, rewrite_text: Callable[[str], str]) -> str:
    """Return the output and the warnings for a Python prompt. `rewrite_text` is applied to each paragraph."""
    return "\n".join(map(str.rstrip, _record_output(report, rewrite_text).export_text().splitlines()))


def render_html(report: Report, rewrite_text: Callable[[str], str]) -> str:
    """Return what `render_text` does, as styled HTML for a notebook."""
    return _record_output(report, rewrite_text).export_html(inline_styles=True, code_format=_HTML_TEMPLATE)


def _record_output(report: Report, rewrite_text: Callable[[str], str]) -> Console:
    page = _print_view(report, rewrite_text, file=io.StringIO(), width=_FIXED_WIDTH, force_terminal=False, record=True)
    for warning in report.warnings:
        page.print_text(f"Warning: {warning}", "yellow")
    return page.console


def _print_view(report: Report, rewrite_text: Callable[[str], str] = str, **console_options: Any) -> Page:
    console = Console(markup=False, emoji=False, highlight=False, force_jupyter=False, **console_options)
    page = Page(console, rewrite_text)
    importlib.import_module(f"{__name__}.{report.view}").print_report(report, page)
    return page
