"""Read and write the Markdown tables of results in docs/, each between the lines <!-- MARKER --> and <!-- end -->."""

import re
from pathlib import Path

DOCS_DIRECTORY = Path(__file__).parent.parent / "docs"


def format_table_row(cells):
    """Return `cells` as a row of a Markdown table."""
    return f"| {' | '.join(cells)} |"


def _split_page(page, marker):
    """Return the text before the table, the table, and the text after it."""
    match = re.fullmatch(
        rf"(.*?<!-- {marker} -->\n)(.*?)(<!-- end -->.*)", (DOCS_DIRECTORY / page).read_text("utf-8"), re.S
    )
    if not match:
        raise SystemExit(f"docs/{page} lacks the lines <!-- {marker} --> and <!-- end -->.")
    return match.groups()


def read_table(page, marker):
    """Return the table's rows, each as a dict of cells by column heading."""
    lines = [line[2:-2].split(" | ") for line in _split_page(page, marker)[1].splitlines()]
    return [dict(zip(lines[0], cells, strict=True)) for cells in lines[2:]]


def write_table(page, marker, header, rows):
    """Replace the table at `marker` in `page`."""
    before, _, after = _split_page(page, marker)
    table = "".join(format_table_row(cells) + "\n" for cells in [header, ["---"] * len(header), *rows])
    (DOCS_DIRECTORY / page).write_text(before + table + after, "utf-8")


def publish_table(page, marker, header, rows):
    """Print each of `rows` as it arrives, and then write the table to `page` unless that is None."""
    print(format_table_row(header))
    printed_rows = []
    for cells in rows:
        print(format_table_row(cells), flush=True)
        printed_rows.append(cells)
    if page:
        write_table(page, marker, header, printed_rows)
