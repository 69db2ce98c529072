"""Run a job as a Python user would: pandas reads the data, and the function gets DataFrames and objects."""

import importlib
import json
import re
import sys

import pandas as pd

import resample_cli as rs

sys.path.insert(0, ".")
command, path, *arguments = sys.argv[1:]
SHORT_FLAGS = {"-k": "folds", "-B": "replicates"}
keywords = {SHORT_FLAGS.get(flag, flag[2:]): value for flag, value in zip(arguments[::2], arguments[1::2], strict=True)}
for keyword, value in keywords.items():
    module, is_code, name = value.partition(".py:")
    if is_code:
        keywords[keyword] = getattr(importlib.import_module(module), name)
column_options = " ".join(keywords.get(name, "") for name in ("x", "y", "diff", "formula"))
used_columns = None if "." in column_options else lambda name: name in re.findall(r"\w+", column_options)
if "new" in keywords:
    keywords["new"] = pd.read_csv(keywords["new"], usecols=keywords["x"].split(","))
frame = pd.read_csv(path, usecols=used_columns)
result = getattr(rs, command)(frame, **keywords)
print(result.to_frame().head(1000).to_csv(index=False) if command == "predict" else json.dumps(result.to_dict()))
