"""Each coefficient and its p-value by the wild cluster bootstrap. wildboottest gives no interval."""

import json

import numpy as np
import statsmodels.api as sm
from common import load_arguments_and_data
from wildboottest.wildboottest import wildboottest

options, frame, predictors = load_arguments_and_data()
model = sm.OLS(frame[options.y], sm.add_constant(predictors))
tests = wildboottest(model, B=options.B, cluster=frame[options.group], seed=0, show=False)
estimates = np.linalg.solve(model.exog.T @ model.exog, model.exog.T @ model.endog)
print(json.dumps({"estimates": estimates.tolist(), "p_values": tests["p-value"].tolist()}))
