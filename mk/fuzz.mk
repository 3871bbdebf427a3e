# Each tests/fuzz/NAME_fuzz.c is two programs: fuzz/NAME searches with libFuzzer, and tests/replay/NAME, which needs
# no clang, runs saved inputs for `make test`. tests/fuzz/fuzz.h says how to write one.
FUZZ_CC ?= clang
FUZZ_SECONDS ?= 600
ALL_FUZZERS := $(patsubst tests/fuzz/%_fuzz.c,%,$(wildcard tests/fuzz/*_fuzz.c))
FUZZERS ?= $(ALL_FUZZERS)
FUZZ_SUPPORT := $(filter-out %_fuzz.c %/replay.c %/search.c,$(wildcard tests/fuzz/*.c))
FUZZ_PRODUCT = $(UNIT_SUPPORT) $(filter-out %/main.c %/panic.c,$(LIB_SOURCES) $(SENTRY_SOURCES) $(HOST_SOURCES))
FUZZ_LIBS = -Wl,--wrap=panic -lcapstone $(SENTRY_LIBS) -Wl,--as-needed $(HOST_LIBS) $(PROGRAM_LIBS)
FUZZ_FLAGS = $(SANITIZERS) -gline-tables-only -Wno-gnu -D__SANITIZE_ADDRESS__ -fprofile-instr-generate -fcoverage-mapping

# The linker's options for the WRAP lines of these files: see tests/fuzz/wrap.h.
wraps = $(shell sed -n 's/^WRAP(\(.*\));/-Wl,--wrap=\1/p' $(1))

$(BUILD)/fuzz-objects/%.o: % | $(GENERATED)
	@mkdir -p $(@D)
	$(FUZZ_CC) $(LANGUAGE) $(CPPFLAGS) -MMD -MP $(FUZZ_FLAGS) -fsanitize=fuzzer-no-link -c -o $@ $<

$(BUILD)/fuzz-objects/product.a: $(call objects,fuzz-objects,$(FUZZ_PRODUCT) $(FUZZ_SUPPORT))
	rm -f $@ && $(AR) qcsT $@ $^

$(BUILD)/asan/fuzz-support.a: $(call objects,asan,$(FUZZ_SUPPORT))
	rm -f $@ && $(AR) qcsT $@ $^

# FUZZ_LINK holds what one fuzzer adds to its links, as in: $(call fuzz_programs,NAME): FUZZ_LINK := ...
fuzz_programs = $(foreach folder,fuzz tests/replay,$(addprefix $(BUILD)/$(folder)/,$(1)))

# These run a sentry, for which tests/fuzz/machine.c plays the host.
MACHINE_FUZZERS := $(patsubst tests/fuzz/%_fuzz.c,%, \
	$(shell grep -lE '"tests/fuzz/(machine|guest|steps)\.h"' tests/fuzz/*_fuzz.c))
$(call fuzz_programs,$(MACHINE_FUZZERS)): FUZZ_LINK := -Wl,-T,tests/fuzz/machine.ld -Wl,--wrap=trap_backend \
	$(call wraps,tests/fuzz/machine.c tests/fuzz/teardown.c tests/fuzz/watchdog.c)
$(call fuzz_programs,$(MACHINE_FUZZERS)): tests/fuzz/machine.ld

$(ALL_FUZZERS:%=$(BUILD)/fuzz/%): $(BUILD)/fuzz/%: $(BUILD)/fuzz-objects/tests/fuzz/%_fuzz.c.o \
		$(BUILD)/fuzz-objects/tests/fuzz/search.c.o $(BUILD)/fuzz-objects/product.a
	@mkdir -p $(@D)
	$(FUZZ_CC) $(FUZZ_FLAGS) -fsanitize=fuzzer -Wl,--wrap=LLVMFuzzerTestOneInput,--wrap=LLVMFuzzerInitialize \
		-o $@ $(filter %.o,$^) $(filter %.a,$^) $(call wraps,tests/fuzz/$*_fuzz.c) $(FUZZ_LINK) $(FUZZ_LIBS)

$(ALL_FUZZERS:%=$(BUILD)/tests/replay/%): $(BUILD)/tests/replay/%: $(BUILD)/asan/tests/fuzz/%_fuzz.c.o \
		$(BUILD)/asan/tests/fuzz/replay.c.o $(BUILD)/asan/fuzz-support.a $(BUILD)/asan/product.a
	@mkdir -p $(@D)
	$(CC) $(SANITIZERS) -o $@ $(filter %.o,$^) -Wl,--start-group $(filter %.a,$^) -Wl,--end-group \
		$(call wraps,tests/fuzz/$*_fuzz.c) $(FUZZ_LINK) $(FUZZ_LIBS)

$(BUILD)/tests/unit/cage_test: $(BUILD)/asan/tests/fuzz/cage.c.o
$(BUILD)/tests/unit/watchdog_test: $(BUILD)/asan/tests/fuzz/watchdog.c.o
$(BUILD)/tests/unit/watchdog_test: TEST_LINK := $(call wraps,tests/fuzz/watchdog.c)

.PHONY: fuzz $(ALL_FUZZERS:%=fuzz-%)
test-programs: $(ALL_FUZZERS:%=$(BUILD)/tests/replay/%)

fuzz:
	scripts/install-packages build fuzz
	$(MAKE) $(FUZZERS:%=fuzz-%)

$(ALL_FUZZERS:%=fuzz-%): fuzz-%: $(BUILD)/fuzz/%
	scripts/fuzz $< $(FUZZ_SECONDS)

# A short run of each fuzzer that tries the same inputs every time: its random and saved ones, and mutations of both.
.PHONY: fuzz-short $(ALL_FUZZERS:%=fuzz-short-%)
fuzz-short: $(FUZZERS:%=fuzz-short-%)

$(ALL_FUZZERS:%=fuzz-short-%): fuzz-short-%: $(BUILD)/tests/replay/%
	FUZZ_MUTATIONS=15 $< >$<.log 2>&1 && FUZZ_MUTATIONS=100 $< $(wildcard tests/fuzz/corpus/$*) >>$<.log 2>&1 || \
		{ tail -n 80 $<.log; exit 1; }
	@echo "$*: clean;" $$(grep '^replayed' $<.log)
