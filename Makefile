BIN := .venv/bin
# uv finds the Python that .python-version names, or downloads it. Without uv, a small environment holds one.
UV := $(or $(shell command -v uv),.venv-uv/bin/uv)

# The tests start many processes, and each would compile hdrbench anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-install gate bench

demo: .venv/has-core
	$(BIN)/hdrbench run --models all --datasets sample-single,sample-brackets

test: .venv/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy
	$(BIN)/pytest -n auto --dist worksteal

# pyiqa's licence is non-commercial, so `make test` uses it only if it was asked for here.
test-install: .venv/has-dev .venv/has-pyiqa

# The shipped models against their recorded scores. `make gate FLAGS=--update` records them again.
gate: export HDRBENCH_HOME := $(CURDIR)/.venv/gate
gate: .venv/has-core
	rm -rf .venv/gate
	$(BIN)/hdrbench prepare sample-single sample-brackets --crop 176 --crops 1
	$(BIN)/hdrbench check --baseline tests/baseline.json --models all $(FLAGS)

bench: .venv/has-dev
	$(BIN)/python benchmarks/run.py $(FLAGS)

.venv/has-dev: EXTRAS := [dev,cluster,cvvdp,onnx]
.venv/has-pyiqa: EXTRAS := [pyiqa]
.venv/has-%: pyproject.toml | $(BIN)/python $(UV)
	$(UV) pip install --python .venv --compile-bytecode --editable ".$(EXTRAS)"
	touch $@

$(BIN)/python: | $(UV)
	$(UV) venv --seed .venv

.venv-uv/bin/uv:
	python3 -m venv .venv-uv
	.venv-uv/bin/pip install --quiet uv
