PYTHON ?= python3
BIN := .venv/bin

.PHONY: setup demo test faults

setup: .venv/installed

# uv installs the torch stack several times faster than pip.
.venv/installed: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --editable '.[dev]'
	touch $@

demo: setup
	exec $(BIN)/wardwatch demo

test: setup
	scripts/get_test_programs.sh $(BIN)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PYTHONPATH=.typing $(BIN)/lint-imports
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/pytest --numprocesses 2 --dist loadfile

faults: setup
	$(BIN)/python -m benchmarks.faults
