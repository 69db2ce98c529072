"""scikit-learn's `permutation_importance` in each fold, or its `learning_curve`, with our number of permutations."""

import json
import math
import sys

import numpy as np
import pandas as pd
from common import load_arguments_and_data
from sklearn.inspection import permutation_importance
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import KFold, learning_curve

flag = sys.argv.pop(sys.argv.index("--importance" if "--importance" in sys.argv else "--learning-curve"))
options, frame, predictors = load_arguments_and_data()
x, y = predictors.to_numpy(), frame[options.y]
if pd.api.types.is_numeric_dtype(y):
    y, model, scoring = y.to_numpy(), LinearRegression(), "neg_mean_squared_error"
else:
    y, model, scoring = pd.factorize(y)[0], LogisticRegression(C=np.inf), "neg_brier_score"
folds = KFold(options.k, shuffle=True, random_state=0)

if flag == "--importance":
    repeat_count = min(math.ceil(100_000 / len(y)), 5)
    by_fold = [
        permutation_importance(
            model.fit(x[train], y[train]), x[test], y[test], scoring=scoring, n_repeats=repeat_count, random_state=0
        ).importances_mean
        for train, test in folds.split(x)
    ]
    print(json.dumps(dict(zip(predictors, np.mean(by_fold, axis=0).tolist(), strict=True))))
else:
    scores = learning_curve(model, x, y, train_sizes=0.5 ** np.arange(4, -1, -1), cv=folds, scoring=scoring)[2]
    print(json.dumps((-scores.mean(axis=1)).tolist()))
