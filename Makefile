PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: lab test test-all test-wine lint format bench book

lab:
	$(PYTHON) lab.py $(ARGS)

# By default the files with the fewest tests would run last, and one of those runs every notebook.
test: $(INSTALLED)
	$(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder

# Also every operator in every configuration, pretrained models, clean installs, grading a class, and
# the book.
test-all: $(INSTALLED)
	$(BIN)/pytest -n 2 --dist loadgroup -m ""

# The compiler's quick tests and every notebook, on Windows' own Python and PyTorch.
test-wine:
	tests/under_wine.sh $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

format: $(INSTALLED)
	$(BIN)/ruff check --fix
	$(BIN)/ruff format

# Runs every notebook, and writes the site to build/book/index.html.
book: $(INSTALLED)
	$(BIN)/sphinx-build --conf-dir book --fresh-env --fail-on-warning --doctree-dir build/doctrees . build/book

# Inductor, which it compares with, needs a C++ compiler. Only this needs ONNX Runtime.
bench: $(INSTALLED)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[bench]"
	$(BIN)/python benchmarks/run.py $(ARGS)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@
