PYTHON ?= python3
BIN := .venv/bin
AUTO := sample_data/auto.csv --y mpg --x horsepower --degree 1..10

.PHONY: demo test test-slow lint bench bench-wide coverage figure clean

demo: .venv/.installed
	$(BIN)/resample kfold $(AUTO)

test: .venv/.installed-test
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q -n auto -m "not simulation and not cluster"

test-slow: .venv/.installed-test
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q -n auto -m "simulation or cluster"

lint: .venv/.installed-test .venv/.installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# The next three rewrite their tables in docs/.
bench: compiled
	$(BIN)/python benchmarks/speed.py
	$(BIN)/python benchmarks/on_dask.py

bench-wide: compiled
	$(BIN)/python benchmarks/speed.py --wide

coverage: .venv/.installed-test
	OPENBLAS_NUM_THREADS=1 $(BIN)/python benchmarks/bootstrap_coverage.py
	OPENBLAS_NUM_THREADS=1 $(BIN)/python benchmarks/validation_coverage.py
	OPENBLAS_NUM_THREADS=1 $(BIN)/python benchmarks/optimism_bias.py
	OPENBLAS_NUM_THREADS=1 $(BIN)/python benchmarks/prediction_coverage.py
	OPENBLAS_NUM_THREADS=1 $(BIN)/python benchmarks/auto_optimism.py
	OPENBLAS_NUM_THREADS=1 $(BIN)/python benchmarks/diagnostics_rates.py
	OPENBLAS_NUM_THREADS=1 $(BIN)/python benchmarks/explanation_rates.py
	OPENBLAS_NUM_THREADS=1 $(BIN)/python benchmarks/permutation_size.py
	OPENBLAS_NUM_THREADS=1 $(BIN)/python benchmarks/score_coverage.py

figure: .venv/.installed-test
	$(BIN)/resample cv $(AUTO) --plot docs/cv.png

clean:
	rm -rf .venv benchmarks/.data

# As pip does for an ordinary install.
.PHONY: compiled
compiled: .venv/.installed-test .venv/.installed-bench
	$(BIN)/python -m compileall -q resample_cli

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e .
	touch $@

.venv/.installed-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e ".[$*]"
	touch $@
