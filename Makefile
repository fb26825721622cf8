PYTHON ?= python3
BIN := .venv/bin
BENCHMARKS := pilco pushes rough arm bodies safety tasks speed adjustment servoing imitation play mpc qlearning baselines adversaries export logs reading interfaces
# These need none of the tests' own oracles, which ask for newer libraries.
OLDEST_TESTS := tests/core/test_compiling.py tests/test_pictures.py tests/test_saved.py \
  tests/core/test_storage.py tests/cli/test_learn.py tests/envs tests/logs tests/rollout tests/symbolic \
  tests/studies/test_baselines.py tests/studies/test_tune.py

.PHONY: demo test lint docs oldest bench bench-quick

demo: .venv/demo
	$(BIN)/mbrl learn

test: .venv/dev
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/dev
	$(BIN)/mkdocs build --strict

# Each lower bound in setup.cfg becomes the one version to install.
oldest:
	$(PYTHON) -m venv --clear build/oldest
	sed -n 's/^ *\([a-z0-9_-]*\)>=\([0-9.]*\).*/\1==\2/p' setup.cfg > build/oldest/bounds.txt
	build/oldest/bin/pip install --quiet -r build/oldest/bounds.txt -e . hypothesis pytest
	build/oldest/bin/mbrl --help
	OMP_NUM_THREADS=1 build/oldest/bin/pytest $(OLDEST_TESTS)

bench bench-quick: .venv/bench
	for name in $(BENCHMARKS); do \
	  $(BIN)/python -m benchmarks.$$name $(if $(findstring quick,$@),--quick) || exit; \
	done

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/demo: setup.cfg constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet -c constraints.txt -e .
	touch $@

.venv/dev: setup.cfg constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet -c constraints.txt -e ".[bullet,vision,dask,baselines,tune,ros,px4,tables,dev]"
	touch $@ .venv/demo

.venv/bench: .venv/dev
	$(BIN)/pip install --quiet -c constraints.txt -e ".[bench]"
	touch $@
