"""Fit a linear regression to all rows, and print its MSE on the rows of --test."""

import json

import pandas as pd
from common import load_arguments_and_data
from sklearn.linear_model import LinearRegression
from sklearn.metrics import mean_squared_error

options, frame, predictors = load_arguments_and_data()
test = pd.read_csv(options.test)
model = LinearRegression().fit(predictors, frame[options.y])
print(json.dumps([mean_squared_error(test[options.y], model.predict(test[list(predictors)]))]))
