# The real sentry under ASan and UBSan, with a glovebox that can start it. Only tests use them.
SANITIZED := $(BUILD)/sanitized
SANITIZED_SENTRY_PARTS := tests/sanitized/allocations.c tests/fuzz/teardown.c tests/fuzz/watchdog.c

# Not a PIE, so that a site has the same name in every run.
$(SANITIZED)/glovebox-sentry: tests/sanitized/sentry.ld \
		$(call objects,asan,$(SENTRY_SOURCES) $(LIB_SOURCES) $(SANITIZED_SENTRY_PARTS))
	@mkdir -p $(@D)
	$(CC) $(SANITIZERS) -no-pie -o $@ -Wl,-T,$^ $(call wraps,$(SANITIZED_SENTRY_PARTS)) -lcapstone $(SENTRY_LIBS)

$(SANITIZED)/glovebox: $(call objects,obj,host/cmd/glovebox/main.c tests/sanitized/launcher.c) $(HOST_PARTS)
	@mkdir -p $(@D)
	$(CC) -o $@ $^ $(call wraps,tests/sanitized/launcher.c) $(HOST_LIBS)

.PHONY: sanitized test-sanitized test-allocation-failure
sanitized: $(SANITIZED)/glovebox $(SANITIZED)/glovebox-sentry $(BUILD)/tests/guest-tests
test-programs: sanitized

test-sanitized: sanitized
	$(PYTHON) -B tests/sanitized/run.py $(BUILD) $(TESTS)

test-allocation-failure: sanitized
	$(PYTHON) -B tests/sanitized/run.py $(BUILD) --refuse $(TESTS)
