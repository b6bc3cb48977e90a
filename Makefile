PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: install run test lint

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

run: install
	$(BIN)/washout run

test: install
	$(BIN)/pytest --numprocesses 2

# mypy and import-linter do not follow the mapping of flows/ and tasks/ into the package, so they get a merged copy.
lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/check && mkdir -p build/check
	cp -r src/washout build/check/ && cp -r flows tasks build/check/washout/
	MYPYPATH=build/check $(BIN)/mypy -p washout
	PYTHONPATH=build/check $(BIN)/lint-imports --no-cache
