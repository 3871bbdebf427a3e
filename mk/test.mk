# `make test`, the programs that it needs, and the longer suites, which have targets of their own.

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

# Static programs that end-to-end tests run as guests.
GUEST_PROGRAMS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/programs/*.c))

$(BUILD)/tests/programs/%: $(BUILD)/obj/tests/programs/%.c.o
	@mkdir -p $(@D)
	$(CC) -static -o $@ $^ -pthread

test-programs: $(GUEST_PROGRAMS)

$(BUILD)/tests/hostile-sentry: $(call objects,obj,tests/confinement/hostile_sentry.c sentry/control/filter.c) $(BUILD)/lib.a
	@mkdir -p $(@D)
	$(CC) -static -o $@ $^

test-programs: $(BUILD)/tests/hostile-sentry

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

.PHONY: sanitized test-sanitized test-allocation-failure
sanitized: $(SANITIZED)/glovebox $(SANITIZED)/glovebox-sentry $(BUILD)/tests/guest-tests
test-programs: sanitized

test-sanitized: sanitized
	$(PYTHON) -B tests/sanitized/run.py $(BUILD) $(TESTS)

test-allocation-failure: sanitized
	$(PYTHON) -B tests/sanitized/run.py $(BUILD) --refuse $(TESTS)

.PHONY: test-confinement
# The long forms of what `make test` samples: 200 kills in each kind of confinement, and tests without namespaces.
test-confinement: all $(BUILD)/tests/guest-tests
	KILL_MOMENTS=200 $(PYTEST) tests/e2e/test_killing.py
	GLOVEBOX_TEST_HOST=no-namespaces $(PYTEST) tests/test_harness_programs.py -k 'test_guest and not linux' $(TESTS)
	GLOVEBOX_TEST_HOST=no-namespaces $(PYTEST) $(TESTS) \
		$(patsubst %,tests/e2e/test_%.py,cases_and_jobs filesystems limits processes streams transfers)

.PHONY: test-images
test-images: all
	scripts/install-packages test images
	$(PYTEST) tests/images/real_images.py $(TESTS)

# The cycles that `make test` runs a few of, 100 times over.
.PHONY: test-container-cycles
test-container-cycles: all
	scripts/install-packages test
	GLOVEBOX_CYCLES=100 $(PYTEST) tests/containerd/test_recovery.py -k cycles $(TESTS)

# The download that `make test` repeats a few times, 200 times over.
.PHONY: test-downloads
test-downloads: all
	GLOVEBOX_DOWNLOADS=200 $(PYTEST) tests/e2e/test_sockets.py -k download $(TESTS)

# The commit that `make test` kills a few times, killed at 200 moments.
.PHONY: test-workspace-kills
test-workspace-kills: all
	GLOVEBOX_KILLS=200 $(PYTEST) tests/e2e/test_workspaces.py -k killed_commit $(TESTS)

# The sandboxes that `make test` kills or runs out of disk a few times, at 500 moments.
.PHONY: test-workspace-crashes
test-workspace-crashes: all
	GLOVEBOX_CRASHES=500 $(PYTEST) tests/e2e/test_workspace_saving.py -s -k seeded_kills $(TESTS)

# The guest tests on Debian's own kernel, under QEMU. TESTS narrows the run, as in: make test-vm TESTS='--on kvm pipe_'
.PHONY: test-vm
test-vm: all $(BUILD)/tests/guest-tests
	scripts/install-packages vm
	GLOVEBOX_BUILD=$(abspath $(BUILD)) tests/vm/run $(TESTS)
