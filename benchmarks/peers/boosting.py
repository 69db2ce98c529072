"""200 trees of HistGradientBoostingClassifier, with its default 31 leaves, on every core."""

import json

from common import load_arguments_and_data
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import KFold, cross_val_score

options, frame, predictors = load_arguments_and_data()
x = predictors.astype(dict.fromkeys(predictors.select_dtypes(exclude="number"), "category"))
model = HistGradientBoostingClassifier(max_iter=200, early_stopping=False, random_state=0)
folds = KFold(options.k, shuffle=True, random_state=0)
print(json.dumps([-cross_val_score(model, x, frame[options.y], cv=folds, scoring="neg_log_loss").mean()]))
