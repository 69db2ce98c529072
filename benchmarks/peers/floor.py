"""The lower bound on the cost of a job in Python: import pandas, and read the columns of --x and --y."""

import sys

import pandas as pd

used_columns = [sys.argv[sys.argv.index(flag) + 1] for flag in ("--x", "--y")]
print([len(pd.read_csv(sys.argv[2], usecols=used_columns))])
