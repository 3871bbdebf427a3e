# Guest tests are one static binary. Each unit test file is a program of its own, under ASan and UBSan.
GUEST_TESTS := $(BUILD)/tests/guest-tests
UNIT_TESTS := $(patsubst tests/unit/%.c,$(BUILD)/tests/unit/%,$(wildcard tests/unit/*_test.c))
UNIT_SUPPORT := $(filter-out %_test.c,$(wildcard tests/unit/*.c))

$(GUEST_TESTS): $(call objects,obj,tests/support/harness.c $(call sources,tests/guest))
	@mkdir -p $(@D)
	$(CC) -static -o $@ $^ -pthread -lm

$(BUILD)/asan/%.o: % | $(GENERATED)
	@mkdir -p $(@D)
	$(COMPILE) $(SANITIZERS) -c -o $@ $<

# An archive, so that a test links only what it reaches and may bring its own caller_* functions.
$(BUILD)/asan/product.a: $(call objects,asan,$(UNIT_SUPPORT) $(filter-out %/main.c %/panic.c,$(LIB_SOURCES) $(SENTRY_SOURCES) $(HOST_SOURCES)))
	rm -f $@ && $(AR) qcsT $@ $^

$(BUILD)/tests/unit/%: $(BUILD)/asan/tests/unit/%.c.o $(BUILD)/asan/tests/support/harness.c.o $(BUILD)/asan/product.a
	@mkdir -p $(@D)
	$(CC) $(SANITIZERS) -o $@ $(filter %.o,$^) $(filter %.a,$^) $(TEST_LINK) -lcapstone $(SENTRY_LIBS) -Wl,--as-needed $(HOST_LIBS) $(PROGRAM_LIBS)

PYTEST = GLOVEBOX_BUILD=$(abspath $(BUILD)) PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 $(PYTHON) -B -m pytest

.PHONY: conformance test test-jobs test-programs
test-programs: all $(GUEST_TESTS) $(UNIT_TESTS)

# TESTS narrows the run, as in: make test TESTS='-k pipe'
test: test-programs
	$(PYTEST) tests $(TESTS)

test-jobs: all
	scripts/install-packages test jobs
	$(PYTEST) tests/e2e/test_cases_and_jobs.py --all-jobs $(TESTS)

conformance: all
	scripts/install-packages conformance
	GLOVEBOX_BUILD=$(abspath $(BUILD)) tests/cpython/run $(TESTS)
