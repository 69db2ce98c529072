"""The terminal view of simulate cv."""

from resample_cli.errors import format_list
from resample_cli.reporting.candidates import DISPLAYED_ESTIMATORS, group_by_estimator
from resample_cli.reporting.formatting import format_at_scale
from resample_cli.reporting.report import Report, Row, group_rows
from resample_cli.reporting.terminal.page import Page, TableColumn


def print_report(report: Report, page: Page) -> None:
    """Print, for each simulated function, the estimates in one data set and their bias and variance over all."""
    settings = report.settings
    page.print_text("Cross-validation beside the true test MSE", "bold")
    page.print_text(
        f"{settings['rows']:,} rows, noise variance 1, seed {settings['seed']}; * marks each minimum", "dim"
    )
    functions_by_estimator: dict[str, list[str]] = {}  # for which each estimator has the lowest variance
    for function, rows in group_rows(report.results, "function").items():
        estimators = group_by_estimator(rows)
        true_rows = estimators.pop("true error")
        page.print_text()
        page.print_text(f"The {function} function, in one data set", "bold")
        displayed = {"true error": true_rows} | {name: estimators[name] for name in DISPLAYED_ESTIMATORS}
        degrees = TableColumn("degree", [str(row["degree"]) for row in true_rows])
        columns = [TableColumn(f"{name} ", list(map(_format_estimate, curve))) for name, curve in displayed.items()]
        page.print_table([degrees], columns, leading_blank_line=False)

        best_index = min(range(len(true_rows)), key=lambda index: true_rows[index]["mean"])
        best_rows = {name: curve[best_index] for name, curve in estimators.items()}
        page.print_text()
        page.print_text(
            f"Over {settings['datasets']:,} data sets, at degree {true_rows[best_index]['degree']}, where the true "
            f"error averages {format_at_scale(true_rows[best_index]['mean'], 1)}"
        )
        columns = [
            TableColumn(key, [format_at_scale(row[key], 0.1) for row in best_rows.values()])
            for key in ("bias", "variance")
        ]
        page.print_table([TableColumn("estimate", list(best_rows), is_text=True)], columns, leading_blank_line=False)
        least_variable = min(best_rows, key=lambda name: best_rows[name]["variance"])
        functions_by_estimator.setdefault(least_variable, []).append(function)
    page.print_text()
    clauses = [
        f"{name} for {'every' if len(functions_by_estimator) == 1 else 'the ' + format_list(functions)} function"
        for name, functions in functions_by_estimator.items()
    ]
    page.print_text(f"The estimate that varies least is {', and '.join(clauses)}.", "bold")


def _format_estimate(row: Row) -> str:
    return format_at_scale(row["estimate"], 1) + ("*" if row["best"] else " ")
