PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-for-tests: .venv/installed
	$(BIN)/pip install --quiet --editable ".[test]"
	touch $@

demo: .venv/installed
	mkdir -p build
	$(BIN)/feynkac train black-scholes-put -o build/put.safetensors --time 30
	$(BIN)/feynkac eval build/put.safetensors examples/puts.csv --derivative x

test: .venv/installed-for-tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest --numprocesses 2 --dist loadfile
