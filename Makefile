PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed
# Kernels start as `python`, which must be the environment's.
export PATH := $(abspath $(BIN)):$(PATH)

.PHONY: quickstart lab test lint screenshots

quickstart: $(INSTALLED)
	$(BIN)/afford execute notebooks/01_quickstart.ipynb out/01_quickstart.ipynb
	$(BIN)/afford report out/01_quickstart.ipynb

lab: $(INSTALLED)
	$(BIN)/jupyter lab notebooks/01_quickstart.ipynb

test: lint $(VENV)/.browser
	$(BIN)/pytest

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

screenshots: $(VENV)/.browser
	AFFORD_SCREENSHOTS=out/screenshots $(BIN)/pytest tests/test_browser.py
	cp out/screenshots/explore.jpg out/screenshots/annotate.jpg docs/images

$(INSTALLED): pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet -e ".[dev]"
	touch $@

# The widget tests use an installed Chromium or Chrome, or else Playwright's own.
$(VENV)/.browser: | $(INSTALLED)
	test -n "$(CHROMIUM)" || command -v chromium || command -v chromium-browser \
		|| command -v google-chrome || $(BIN)/playwright install chromium
	touch $@
