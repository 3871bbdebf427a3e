# The real sentry under ASan and UBSan, with a glovebox that can start it. Only tests use them.
SANITIZED := $(BUILD)/sanitized
SANITIZED_SENTRY_WRAPS := heap_alloc heap_alloc_raw heap_array heap_resize heap_strndup heap_free charge \
	charge_overdrawn uncharge pool_alloc pool_alloc_run boot_world loop_stop filter_install mallctl mqueue_open
SANITIZED_LAUNCHER_WRAPS := grants_send landlock_enforce execveat

# Not a PIE, so that a site has the same name in every run.
$(SANITIZED)/glovebox-sentry: tests/sanitized/sentry.ld \
		$(call objects,asan,$(SENTRY_SOURCES) $(LIB_SOURCES) tests/sanitized/allocations.c tests/fuzz/teardown.c)
	@mkdir -p $(@D)
	$(CC) $(SANITIZERS) -no-pie -o $@ -Wl,-T,$^ $(SANITIZED_SENTRY_WRAPS:%=-Wl,--wrap=%) -lcapstone $(SENTRY_LIBS)

$(SANITIZED)/glovebox: $(call objects,obj,host/cli/main.c tests/sanitized/launcher.c) $(HOST_PARTS)
	@mkdir -p $(@D)
	$(CC) -o $@ $^ $(SANITIZED_LAUNCHER_WRAPS:%=-Wl,--wrap=%) $(HOST_LIBS)

.PHONY: sanitized test-sanitized test-allocation-failure
sanitized: $(SANITIZED)/glovebox $(SANITIZED)/glovebox-sentry $(BUILD)/tests/guest-tests
test-programs: sanitized

test-sanitized: sanitized
	$(PYTHON) -B tests/sanitized/run.py $(BUILD) $(TESTS)

test-allocation-failure: sanitized
	$(PYTHON) -B tests/sanitized/run.py $(BUILD) --refuse $(TESTS)
