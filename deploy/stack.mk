STACK_CACHE := $(or $(OTEL_AGENTS_CACHE),$(or $(XDG_CACHE_HOME),$(HOME)/.cache)/otel-agents)

.PHONY: stack test-stack grafana check-stack-sources

# `exec`, so that the SIGTERM which make passes on reaches the stack and not a shell.
stack: $(VENV)/.installed
	@deploy/install-prometheus
	@exec $(BIN)/python -m deploy.stack $(STACK_ARGS)

grafana: $(VENV)/.installed-stack
	$(BIN)/python -m grafana.generate $(GRAFANA_ARGS)

# The tests mostly wait for servers, so there are more workers than cores. A file's tests share their servers.
# One test lasts over two minutes by design, which leaves a busy machine too little of the usual time limit.
test-stack: check-stack-sources tests/stack/traceql/node_modules/.installed
	@deploy/build-servers >/dev/null
	PATH="$$PATH:$(STACK_CACHE)/tools/bin" $(BIN)/python -m pytest --quiet --numprocesses 3 --dist loadfile \
		--timeout 600 tests/stack

check-stack-sources: $(VENV)/.installed-stack
	$(BIN)/python -m grafana.generate --check
	$(BIN)/mypy --strict --explicit-package-bases --package deploy.stack --package grafana.generate

$(VENV)/.installed-stack: deploy/requirements.txt $(VENV)/.installed-dev
	$(INSTALL) --requirement deploy/requirements.txt
	@touch $@

tests/stack/traceql/node_modules/.installed: tests/stack/traceql/package.json
	npm install --prefix tests/stack/traceql --no-package-lock --no-audit --no-fund --ignore-scripts --loglevel=error
	@touch $@
