"""The terminal view of simulate alpha."""

import numpy as np

from resample_cli.reporting.formatting import format_at_scale
from resample_cli.reporting.report import Report
from resample_cli.reporting.terminal.page import Page, TableColumn


def print_report(report: Report, page: Page) -> None:
    """Print the sampling distribution of alpha beside its bootstrap distribution."""
    settings, [row] = report.settings, report.results
    truth, sd, se = (format_at_scale(row[key], None) for key in ("truth", "population_sd", "bootstrap_se"))
    page.print_text("Alpha from the population, and from the bootstrap of one data set", "bold")
    page.print_text(
        f"var(X) {settings['var_x']:g}, var(Y) {settings['var_y']:g}, cov {settings['cov']:g}, "
        f"{settings['rows']:,} rows, seed {settings['seed']}",
        "dim",
    )
    sources = [f"{settings['datasets']:,} data sets", f"{settings['replicates']:,} replicates of one"]
    means = [format_at_scale(row[key], row["truth"]) for key in ("population_mean", "bootstrap_mean")]
    page.print_table(
        [TableColumn("alpha from", sources, is_text=True)], [TableColumn("mean", means), TableColumn("SD", [sd, se])]
    )
    shared_range = np.quantile(np.concatenate(report.samples), [0.002, 0.998]).tolist()
    for source, values in zip(sources, report.samples, strict=True):
        page.print_histogram(f"{source} (^ is the truth)", values, {"^": row["truth"]}, shared_range)
    page.print_text()
    page.print_text(
        f"The true alpha is {truth}; its estimate has an SD of {sd}, which the bootstrap of one data set puts at {se}.",
        "bold",
    )
