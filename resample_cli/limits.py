"""Upper limits on inputs and options. docs/input.md states each."""

from resample_cli.errors import DataError, ResampleError

MAX_DEGREE = 50
MAX_FORMULAS = 1_000  # after ranges are expanded
MAX_NEIGHBORS = 2_000
MAX_TREES = 10_000
MAX_LEAVES = 4_096
MAX_REPEATS = 10_000
MAX_SPLITS = 1_000_000  # folds × repeats
MAX_INTERVAL_FOLDS = 100  # --interval fits every pair of folds
MAX_REPLICATES = 10_000_000
MAX_STORED_VALUES = 200_000_000  # replicates × results, or rows of --predictions
MAX_R_DRAWS = 500_000_000  # rows × replicates: R's order of draws requires all of them in memory
MAX_MODEL_COLUMNS = 2_000  # of a fit that holds a p × p matrix
MAX_PATH_RANK = 3_000  # for ridge, lasso and forward: the lesser of the rows and the columns
MAX_PENALTIES = 1_000
MAX_SELECTED_COLUMNS = 1_000
MAX_ENCODED_COLUMNS = 50_000  # of the other fits
MAX_CLASSES = 200
MAX_CANDIDATES = 5_000  # each pair of them is compared
MAX_LINE_BYTES = 4_000_000
MAX_SPARSE_SHEET_CELLS = 5_000_000  # rows × columns of a sheet in which under 1 in SHEET_SPARSITY cells has a value
SHEET_SPARSITY = 20
MAX_DASK_LEVELS = 20_000  # in a column. More groups are hashed into this many buckets
MAX_DASK_SUMS = 50_000_000  # folds × model columns²
MAX_DASK_SAMPLES = 1_000  # values of --by × arms
MAX_TOTAL_FREQUENCY = 1_000_000_000_000  # the sum of frequency weights
MAX_EXPANDED_ROWS = 1_000_000  # the same, for a feature that needs a row for each observation
MAX_SIMULATED_ROWS = 1_000_000
MAX_DATASETS = 100_000
# The variance of a squared error holds fourth powers, which must fit a double.
MAX_MAGNITUDE = 1e70


def check_limit(value: int, limit: int, quantity: str, remedy: str, error: type[ResampleError] = DataError) -> None:
    """Raise `error` if `value` exceeds `limit`. `quantity` names the value, as in "The number of folds"."""
    if value > limit:
        raise error(f"{quantity} is {value:,}, over the limit of {limit:,}. {remedy}")
