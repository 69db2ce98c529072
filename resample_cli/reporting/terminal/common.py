"""The titles, key columns and notes that several terminal views share."""

from collections.abc import Mapping, Sequence

from resample_cli.errors import format_count, format_list
from resample_cli.reporting.estimates import describe_estimand, find_varying_keys
from resample_cli.reporting.report import Report, Row, group_rows
from resample_cli.reporting.terminal.page import Page, TableColumn
from resample_cli.tuning import TUNING_PARAMETERS


def format_title(method: str, report: Report) -> str:
    """Return the title of a bootstrap or permutation test: its statistics, response and contrast."""
    settings = report.settings
    title = f"{method} of {', '.join(settings['stat'])}"
    if settings["diff"] and not find_varying_keys(report.results, ["term"]):
        title += f" of {report.results[0]['term']}"
    if settings["y"] and settings.get("model"):
        title += f": {settings['model']} model of {settings['y']}"
    elif settings["y"]:
        title += f", with {settings['y']}"
    if settings["diff"]:
        baseline, *treatments = settings["diff_values"]
        operator = "against" if settings.get("relative") else "minus"
        title += f"; {settings['diff']} {format_list(treatments, 3)} {operator} {baseline}"
    return title


def format_subtitle(report: Report, details: Sequence[str], setting_templates: Mapping[str, str]) -> str:
    """Return the line under a title: the row count, `details`, the template of each setting in use, and the seed."""
    settings, data = report.settings, report.data
    size = format_count(data["used"], "row") + (f" ({data['dropped']:,} dropped)" if data["dropped"] else "")
    if "observations" in data:
        size = f"{format_count(data['observations'], 'observation')} in {size}"
    phrases = [template.format(settings[key]) for key, template in setting_templates.items() if settings.get(key)]
    if data.get("duplicates"):
        phrases.append(f"{format_count(data['duplicates'], 'duplicate')} held out with their originals")
    if data["leaks"]:
        phrases.append(f"without {format_list(data['leaks'])} (the response in disguise)")
    seed = f"seed {settings['seed']}" + {"r": " (R's stream)", "hash": " (hashed)"}.get(settings["rng"], "")
    return ", ".join([size, *details, *phrases, seed])


def select_key_fields(report: Report, keys: Sequence[str]) -> list[str]:
    """Return "group" for a run with --by, followed by those of `keys` that differ between the results."""
    keys = find_varying_keys(report.results, keys)
    return ["group", *keys] if report.settings["by"] else keys


def build_key_columns(rows: Sequence[Row], settings: Row, keys: Sequence[str]) -> list[TableColumn]:
    """Return a table column for each field in `keys`."""
    return [
        TableColumn(
            settings["by"] if key == "group" else key,
            ["" if row[key] is None else str(row[key]) for row in rows],
            is_text=key not in TUNING_PARAMETERS,
        )
        for key in keys
    ]


def print_table_to_fit(
    page: Page,
    key_columns: Sequence[TableColumn],
    columns: Mapping[str, TableColumn],
    drop_order: Sequence[Sequence[str]],
) -> None:
    """Print a table, first dropping each set of names in `drop_order` from `columns` until the rest fit the page."""
    for names in drop_order:
        if not page.can_fit([*key_columns, *columns.values()]):
            columns = {name: column for name, column in columns.items() if name not in names}
    page.print_table(key_columns, list(columns.values()))


def print_notes(rows: Sequence[Row], report: Report, page: Page) -> None:
    """Print a blank line, and then each distinct note of `rows` once."""
    page.print_text()
    for note, (first, *others) in group_rows([row for row in rows if row["note"]], "note").items():
        suffix = f" and {len(others):,} more" if others else ""
        page.print_text(f"For {describe_estimand(first, report)}{suffix}, {note}.", "dim")
