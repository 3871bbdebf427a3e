.PHONY: lint lint-flags
lint:
	scripts/install-packages build lint
	$(PYTHON) scripts/lint

# For scripts/lint: makes the generated headers, then prints how a source file is compiled.
lint-flags: $(GENERATED)
	@echo $(LANGUAGE) $(WARNINGS) $(filter-out $(ZEROED_LOCALS),$(HARDENING)) -O2
