"""A paired SciPy bootstrap of scikit-learn's AUC. It prints the estimates and their standard errors."""

import argparse

import pandas as pd
from scipy import stats
from sklearn.metrics import roc_auc_score

parser = argparse.ArgumentParser()
for name in ["command", "data", "--y", "--predicted", "--metric"]:
    parser.add_argument(name)
parser.add_argument("-B", type=int)
options = parser.parse_args()
frame = pd.read_csv(options.data)
columns = [frame[name].to_numpy() for name in [options.y, *options.predicted.split(",")]]


def compute_aucs(y, *predictions):
    """Return the AUC of each column of predictions."""
    return [float(roc_auc_score(y, values)) for values in predictions]


result = stats.bootstrap(
    columns, compute_aucs, paired=True, vectorized=False, n_resamples=options.B, batch=10, method="percentile", rng=0
)
print([compute_aucs(*columns), result.standard_error.tolist()])
