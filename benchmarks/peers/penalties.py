"""LassoCV on every core, and RidgeCV's closed form of LOOCV. They scale once and not in each fold, which saves time."""

import json

import numpy as np
from common import load_arguments_and_data
from sklearn.linear_model import LassoCV, RidgeCV
from sklearn.model_selection import KFold
from sklearn.preprocessing import scale

options, frame, predictors = load_arguments_and_data()
x, y = scale(predictors.to_numpy(float)), frame[options.y].to_numpy()
if options.model == "lasso":
    errors = LassoCV(cv=KFold(options.k, shuffle=True, random_state=0), n_jobs=-1).fit(x, y).mse_path_.mean(axis=1)
else:
    errors = [-RidgeCV(np.geomspace(0.01, 1000 * len(y), 100)).fit(x, y).best_score_]
print(json.dumps(list(errors)))
