PYTHON ?= python3
BIN := .venv/bin
BENCHMARKS := pilco undescribed speed adjustment servoing mpc logs

.PHONY: demo test lint docs bench bench-quick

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
	$(BIN)/pip install --quiet -c constraints.txt -e ".[bullet,vision,dask,dev]"
	touch $@ .venv/demo

.venv/bench: .venv/dev
	$(BIN)/pip install --quiet -c constraints.txt -e ".[bench]"
	touch $@
