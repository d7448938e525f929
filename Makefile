PYTHON ?= python3
VENV := .tox/demo
BIN := $(VENV)/bin
TOOLS := .tox/tools/bin

# Without stored bytecode, every process that imports Airflow compiles it again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: test test-system test-versions test-bigquery demo demo-ui bench schema

test: $(TOOLS)/tox
	$(TOOLS)/tox run -e test

test-system: $(TOOLS)/tox
	$(TOOLS)/tox run -e system,airflow211

test-versions: $(TOOLS)/tox
	$(TOOLS)/tox run -e airflow211-oldest,airflow32,airflow33

# Only values from make's own command line count: a variable in the environment may name production.
test-bigquery: $(TOOLS)/tox
	$(if $(filter-out command line,$(origin PROJECT) $(origin DATASET))$(if $(and $(PROJECT),$(DATASET)),,empty),\
	  $(error Name a scratch dataset: make test-bigquery PROJECT=my-project DATASET=scratch))
	$(TOOLS)/tox run -e bigquery -- --bigquery-project '$(PROJECT)' --bigquery-dataset '$(DATASET)'

demo: $(BIN)/airflow-sqlx
	@$(BIN)/python demo/run.py

demo-ui: $(BIN)/airflow-sqlx
	@$(BIN)/python demo/ui.py

bench: $(BIN)/airflow-sqlx
	@$(TOOLS)/uv pip install --quiet --python $(BIN)/python asyncpg psycopg2-binary
	$(BIN)/python -m benchmarks $(ARGS)

schema: $(BIN)/airflow-sqlx
	$(BIN)/python tools/write_schema.py

$(TOOLS)/tox:
	@$(PYTHON) -m venv .tox/tools
	@$(TOOLS)/pip install --quiet --quiet tox tox-uv uv

$(BIN)/airflow-sqlx: setup.cfg | $(TOOLS)/tox
	@echo "Installing Airflow and airflow-sqlx into $(VENV) ..."
	@$(TOOLS)/uv venv --quiet --allow-existing --python $(TOOLS)/python $(VENV)
	@$(TOOLS)/uv pip install --quiet --python $(BIN)/python --editable '.[local,page]'
	@touch $@
