"""The options of `simulate alpha` and `simulate cv`."""

from resample_cli import limits
from resample_cli.option_parsing import (
    declare_option,
    make_integer_list_parser,
    make_integer_parser,
    parse_bool,
    parse_float,
)
from resample_cli.options.common import CommandOptions
from resample_cli.tuning import TuningValues


class SimulationOptions(CommandOptions):
    """The size and the number of the simulated data sets."""

    rows: int | None = declare_option(
        "Population",
        "Rows in a data set.",
        "N",
        make_integer_parser(3, limits.MAX_SIMULATED_ROWS),
        "--n",
        "-n",
        default_help="100; 200 for classes",
    )
    datasets: int | None = declare_option(
        "Population",
        "Data sets to draw.",
        "N",
        make_integer_parser(2, limits.MAX_DATASETS),
        default_help="1000 for alpha, 200 for cv",
    )


class SimulateAlphaOptions(SimulationOptions):
    """The options of `simulate alpha`."""

    var_x: float = declare_option("Population", "Variance of X.", "V", parse_float, default=1.0)
    var_y: float = declare_option("Population", "Variance of Y.", "V", parse_float, default=1.25)
    cov: float = declare_option("Population", "Covariance of X and Y.", "C", parse_float, default=0.5)
    replicates: int = declare_option(
        "Population",
        "Resamples of the first data set.",
        "N",
        make_integer_parser(2, limits.MAX_REPLICATES),
        "-B",
        default=1000,
    )


class SimulateCVOptions(SimulationOptions):
    """The options of `simulate cv`."""

    classes: bool = declare_option(
        "Population", "Classify, by logistic regression and kNN.", "", parse_bool, default=False
    )
    degree: TuningValues = declare_option(
        "Model", "Degrees to compare.", "SPEC", make_integer_list_parser(0, limits.MAX_DEGREE), default_help="1..10"
    )
    neighbors: TuningValues = declare_option(
        "Model",
        "With --classes: neighbours to compare.",
        "SPEC",
        make_integer_list_parser(1, limits.MAX_NEIGHBORS),
        default_help="1 to 100",
    )
