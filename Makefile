# Each target sets up what it needs in .venv, and rebuilds cbp when its sources change.

# The interpreter that .python-version names, or else python3. The latter is looked up from the root
# directory, since a version manager's python3 would read .python-version too, and fail.
PRINT_EXECUTABLE := -c 'import sys; print(sys.executable)'
PYTHON ?= $(shell python$$(cat .python-version) $(PRINT_EXECUTABLE) 2>/dev/null || \
	(cd / && python3 $(PRINT_EXECUTABLE)))
VENV ?= .venv
BIN := $(VENV)/bin
METADATA := pyproject.toml setup.py
SOURCES := $(wildcard include/*.h include/cbp/*.h include/cbp/*/*.h \
	src/cbp/*.pyx src/cbp/*.px[di] src/cbp/*.h) cmake/cbp.pc.in

.PHONY: demo test test-c test-platforms lint docs bench bench-peers clean
.NOTPARALLEL:

demo: $(VENV)/.extra-plot $(VENV)/.built
	$(BIN)/cbp demo

test: $(VENV)/.extra-test $(VENV)/.built
	$(BIN)/pytest -q

# The C core under every compiler and CPU. It needs the Debian packages that .ci/run lists.
test-c:
	$(MAKE) --jobs=2 --output-sync --directory=tests/c

# Cross-compiles for Windows and macOS. tests/platforms/Makefile lists what it needs.
test-platforms:
	$(MAKE) --jobs=2 --output-sync --directory=tests/platforms PYTHON="$(PYTHON)"

# cython-lint looks for pycodestyle on the PATH.
lint: $(VENV)/.extra-lint $(VENV)/.built
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	PATH="$(abspath $(BIN)):$$PATH" cython-lint src/cbp/*.pyx src/cbp/*.px[di] examples/cython/*.pyx
	$(BIN)/mypy src
	$(BIN)/lint-imports --no-cache

# Without --fresh-env, a second build would not repeat the warnings of unchanged pages.
docs: $(VENV)/.extra-docs $(VENV)/.built
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env docs build/docs

bench: $(VENV)/.built
	$(BIN)/cbp bench

# Downloads PyTorch and JAX.
bench-peers: $(VENV)/.extra-bench $(VENV)/.built
	$(BIN)/python benchmarks/objective.py
	$(BIN)/python benchmarks/fit.py
	$(BIN)/python benchmarks/predict.py
	$(BIN)/python benchmarks/random_problems.py

clean:
	rm -rf $(VENV) build src/*.egg-info src/cbp/*.c src/cbp/*.so src/cbp/cmake src/cbp/pkgconfig

$(BIN)/python:
	"$(PYTHON)" -m venv $(VENV)

# Installs an extra's dependencies without compiling cbp. An older pip may lack --only-deps.
$(VENV)/.extra-%: $(METADATA) | $(VENV)/.built
	$(BIN)/python -m pip install --quiet "pip>=26.2.1"
	$(BIN)/python -m pip install --quiet --only-deps ".[$*]"
	touch $@

$(VENV)/.built: $(METADATA) $(SOURCES) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@
