$(BUILD)/tests/hostile-sentry: $(call objects,obj,tests/confinement/hostile_sentry.c sentry/control/filter.c) $(BUILD)/lib.a
	@mkdir -p $(@D)
	$(CC) -static -o $@ $^

.PHONY: test-confinement
test-programs: $(BUILD)/tests/hostile-sentry

# The long forms of what `make test` samples: 200 kills in each kind of confinement, and tests without namespaces.
test-confinement: all $(BUILD)/tests/guest-tests
	KILL_MOMENTS=200 $(PYTEST) tests/e2e/test_killing.py
	GLOVEBOX_TEST_HOST=no-namespaces $(PYTEST) tests/test_harness_programs.py -k 'test_guest and not linux' $(TESTS)
	GLOVEBOX_TEST_HOST=no-namespaces $(PYTEST) $(TESTS) \
		$(patsubst %,tests/e2e/test_%.py,cases_and_jobs filesystems limits processes streams transfers)
