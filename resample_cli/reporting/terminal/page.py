"""Print paragraphs, tables, bars and histograms within the terminal's width."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.segment import Segment, Segments
from rich.style import Style
from rich.text import Text

from resample_cli.columns import Array
from resample_cli.reporting.axis_limits import compute_histogram
from resample_cli.reporting.formatting import escape_control_characters

_PADDING = 2  # spaces between columns
_HISTOGRAM_HEIGHT = 4
_BOLD = Style(bold=True)


class TableColumn(NamedTuple):
    """A column of formatted cells. Widths are in terminal cells, of which a wide character takes two."""

    header: str
    cells: Sequence[str]
    is_text: bool = False  # text is left-aligned and may wrap; a number is right-aligned and never does
    style: str = ""
    keep_with_previous: bool = False  # a table that is too wide is not split before this column

    @property
    def width(self) -> int:
        """The width of the header or of the widest cell."""
        cells = [self.header, *self.cells]
        return max(map(len if _is_printable_ascii("".join(cells)) else _measure_width, cells))

    def align_cell(self, cell: str, width: int) -> str:
        """Escape `cell` and pad it to `width`. Text is also truncated to it."""
        if _is_printable_ascii(cell):
            return cell.ljust(width)[:width] if self.is_text else cell.rjust(width)
        cell = escape_control_characters(cell)
        return set_cell_size(cell, width) if self.is_text else " " * (width - cell_len(cell)) + cell


class Page:
    """A console to print a report on. `rewrite_text` is applied to each paragraph, and not to tables."""

    def __init__(self, console: Console, rewrite_text: Callable[[str], str]) -> None:
        self.console, self.rewrite_text = console, rewrite_text
        self.is_ascii = console.options.ascii_only
        self.rule_character = "-" if self.is_ascii else "─"

    def print_text(self, text: str = "", style: str = "") -> None:
        """Print a wrapped paragraph in a rich style, or a blank line."""
        self.console.print(Text(escape_control_characters(self.rewrite_text(text)), style))

    def can_fit(self, columns: Sequence[TableColumn]) -> bool:
        """Return whether `columns` fit side by side in the console's width."""
        return sum(column.width + _PADDING for column in columns) - _PADDING <= self.console.width

    def print_table(
        self,
        key_columns: Sequence[TableColumn],
        columns: Sequence[TableColumn],
        bold_rows: Sequence[int] = (),
        leading_blank_line: bool = True,
    ) -> None:
        """Print a table. The `columns` that don't fit continue in another panel below, which repeats `key_columns`."""
        max_key_width = max(self.console.width // (len(key_columns) + 1) - _PADDING, 8)
        key_widths = [min(key.width, max_key_width) if key.is_text else key.width for key in key_columns]
        available_width = self.console.width - sum(key_widths) - _PADDING * (len(key_columns) - 1)
        starts = [index for index, column in enumerate(columns) if not column.keep_with_previous]
        panels: list[list[TableColumn]] = [[]]
        for start, stop in pairwise([*starts, len(columns)]):
            group = columns[start:stop]
            if panels[-1] and sum(column.width + _PADDING for column in [*panels[-1], *group]) > available_width:
                panels.append([])
            panels[-1] += group
        for panel in panels:
            if leading_blank_line or panel is not panels[0]:
                self.print_text()
            self.console.print(Segments(self._render_panel(key_columns, key_widths, panel, bold_rows)), crop=False)

    def _render_panel(
        self,
        key_columns: Sequence[TableColumn],
        key_widths: list[int],
        columns: list[TableColumn],
        bold_rows: Sequence[int],
    ) -> Iterator[Segment]:
        """Lay out one panel, in which only the keys may wrap. rich's `Table` would take a millisecond for each row."""
        widths, padding = [column.width for column in columns], " " * _PADDING
        column_styles = [Style.parse(column.style) for column in columns]

        def render_row(cells: Sequence[str], row_style: Style, is_header: bool = False) -> Iterator[Segment]:
            key_cells, value_cells = cells[: len(key_columns)], cells[len(key_columns) :]
            wrapped_keys = list(map(self._wrap_cell, key_columns, key_cells, key_widths))
            height = max(map(len, wrapped_keys), default=1)
            # A header is aligned at the bottom, and a row at the top.
            for lines, width in zip(wrapped_keys, key_widths, strict=True):
                blank_lines = [" " * width] * (height - len(lines))
                lines[:] = blank_lines + lines if is_header else lines + blank_lines
            for line_index in range(height):
                yield Segment(padding.join(lines[line_index] for lines in wrapped_keys), row_style)
                if line_index == (height - 1 if is_header else 0):
                    for column, cell, width, style in zip(columns, value_cells, widths, column_styles, strict=True):
                        yield Segment(padding + column.align_cell(cell, width), row_style + style)
                yield Segment.line()

        all_columns = [*key_columns, *columns]
        yield from render_row([column.header for column in all_columns], _BOLD, is_header=True)
        total_width = sum(width + _PADDING for width in [*key_widths, *widths]) - _PADDING
        yield Segment(self.rule_character * total_width + "\n")
        for index, cells in enumerate(zip(*(column.cells for column in all_columns), strict=True)):
            yield from render_row(cells, _BOLD if index in bold_rows else Style.null())

    def _wrap_cell(self, column: TableColumn, cell: str, width: int) -> list[str]:
        if _measure_width(cell) <= width:
            return [column.align_cell(cell, width)]
        lines = Text(escape_control_characters(cell)).wrap(self.console, width)
        return [column.align_cell(line.plain, width) for line in lines]

    def print_grid(self, columns: Sequence[TableColumn]) -> None:
        """Print a few aligned lines without a rule, and without headers if they are all empty."""
        aligned = [
            [column.align_cell(cell, column.width) for cell in [column.header, *column.cells]] for column in columns
        ]
        header, *lines = zip(*aligned, strict=True)
        for cells in [header, *lines] if any(column.header for column in columns) else lines:
            self.console.print(Text((" " * _PADDING).join(cells)))

    def try_print_transposed(self, key_columns: Sequence[TableColumn], *sections: Sequence[TableColumn]) -> bool:
        """Print a table with each column as a line, and the keys on top. If that is too wide, only return False."""
        columns = [*key_columns, *(column for section in sections for column in section)]
        header_width = max(_measure_width(column.header) for column in columns)
        widths = [max(map(_measure_width, cells)) for cells in zip(*(column.cells for column in columns), strict=True)]
        total_width = header_width + sum(widths) + _PADDING * len(widths)
        if total_width > self.console.width:
            return False

        def print_line(column: TableColumn, style: str) -> None:
            align_right = column._replace(is_text=False).align_cell
            header = set_cell_size(escape_control_characters(column.header), header_width)
            cells = [align_right(cell, _PADDING + width) for cell, width in zip(column.cells, widths, strict=True)]
            self.console.print(Text(header + "".join(cells), style))

        self.print_text()
        for column in key_columns:
            print_line(column, "bold")
        self.print_text(self.rule_character * total_width)
        for index, section in enumerate(filter(None, sections)):
            if index:
                self.print_text()
            for column in section:
                print_line(column, column.style)
        return True

    def make_bar_column(self, values: Sequence[float | None], max_value: float, width: int) -> TableColumn:
        """Return a bar chart from zero to `max_value`. The bar of a larger value ends in an arrow."""

        def format_bar(value: float | None) -> str:
            if value is None or value <= 0 or max_value <= 0:
                return ""
            blocks, eighths = divmod(round(min(value / max_value, 1) * width * 8), 8)
            bar = "#" * (blocks + (eighths >= 4)) if self.is_ascii else "█" * blocks + " ▏▎▍▌▋▊▉"[eighths].strip()
            return (bar[:-1] + ">" if value > max_value else bar).ljust(width)

        return TableColumn("", list(map(format_bar, values)), is_text=True, style="cyan", keep_with_previous=True)

    def print_histogram(
        self, title: str, values: Array, marks: Mapping[str, float], included_values: Sequence[float] = ()
    ) -> None:
        """Print a histogram with each character of `marks` on its axis. It covers them and `included_values`."""
        bin_count = max(min(self.console.width - 2, 60), 10)
        counts, edges = compute_histogram(values, bin_count, [*marks.values(), *included_values])
        glyphs = " .:#" if self.is_ascii else " ▁▂▃▄▅▆▇█"
        steps_per_line = len(glyphs) - 1
        heights = -(-counts * steps_per_line * _HISTOGRAM_HEIGHT // max(counts.max(), 1))  # rounded up
        self.print_text()
        self.print_text(title)
        for line_index in reversed(range(_HISTOGRAM_HEIGHT)):
            glyph_indices = (heights - line_index * steps_per_line).clip(0, steps_per_line)
            self.print_text("".join(glyphs[index] for index in glyph_indices), "cyan")
        axis = [self.rule_character] * len(counts)
        for mark, value in marks.items():
            axis[min(max(int(edges.searchsorted(value)) - 1, 0), len(axis) - 1)] = mark
        self.print_text("".join(axis))


def _is_printable_ascii(text: str) -> bool:
    """Return whether `text` needs no escaping and takes one terminal cell for each character."""
    return text.isascii() and text.isprintable()


def _measure_width(text: str) -> int:
    return cell_len(escape_control_characters(text))
