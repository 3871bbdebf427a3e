# Each tests/fuzz/NAME_fuzz.c is two programs: fuzz/NAME searches with libFuzzer, and tests/replay/NAME, which needs
# no clang, runs saved inputs for `make test`. tests/fuzz/fuzz.h says how to write one.
FUZZ_CC ?= clang
FUZZ_SECONDS ?= 600
ALL_FUZZERS := $(patsubst tests/fuzz/%_fuzz.c,%,$(wildcard tests/fuzz/*_fuzz.c))
FUZZERS ?= $(ALL_FUZZERS)
FUZZ_SUPPORT := $(filter-out %_fuzz.c %/replay.c %/search.c,$(wildcard tests/fuzz/*.c))
FUZZ_PRODUCT = $(UNIT_SUPPORT) $(filter-out %/main.c,$(LIB_SOURCES) $(SENTRY_SOURCES) $(HOST_SOURCES))
FUZZ_LIBS = -Wl,--wrap=panic -lcapstone $(SENTRY_LIBS) -Wl,--as-needed $(HOST_LIBS) $(PROGRAM_LIBS)
FUZZ_FLAGS = $(SANITIZERS) -gline-tables-only -D__SANITIZE_ADDRESS__ -fprofile-instr-generate -fcoverage-mapping

.SECONDEXPANSION:
$(BUILD)/fuzz-objects/%.o: % | $$(GENERATED)
	@mkdir -p $(@D)
	$(FUZZ_CC) $(LANGUAGE) $(CPPFLAGS) -MMD -MP $(FUZZ_FLAGS) -fsanitize=fuzzer-no-link -c -o $@ $<

$(BUILD)/fuzz-objects/product.a: $$(call objects,fuzz-objects,$$(FUZZ_PRODUCT) $(FUZZ_SUPPORT))
	rm -f $@ && $(AR) qcsT $@ $^

$(BUILD)/asan/fuzz-support.a: $(call objects,asan,$(FUZZ_SUPPORT))
	rm -f $@ && $(AR) qcsT $@ $^

# FUZZ_LINK holds what one fuzzer adds to its links, as in: $(call fuzz_programs,NAME): FUZZ_LINK := ...
fuzz_programs = $(foreach folder,fuzz tests/replay,$(addprefix $(BUILD)/$(folder)/,$(1)))

$(ALL_FUZZERS:%=$(BUILD)/fuzz/%): $(BUILD)/fuzz/%: $(BUILD)/fuzz-objects/tests/fuzz/%_fuzz.c.o \
		$(BUILD)/fuzz-objects/tests/fuzz/search.c.o $(BUILD)/fuzz-objects/product.a
	@mkdir -p $(@D)
	$(FUZZ_CC) $(FUZZ_FLAGS) -fsanitize=fuzzer -Wl,--wrap=LLVMFuzzerTestOneInput,--wrap=LLVMFuzzerInitialize \
		-o $@ $^ $(FUZZ_LINK) $(FUZZ_LIBS)

$(ALL_FUZZERS:%=$(BUILD)/tests/replay/%): $(BUILD)/tests/replay/%: $(BUILD)/asan/tests/fuzz/%_fuzz.c.o \
		$(BUILD)/asan/tests/fuzz/replay.c.o $(BUILD)/asan/fuzz-support.a $(BUILD)/asan/product.a
	@mkdir -p $(@D)
	$(CC) $(SANITIZERS) -o $@ -Wl,--start-group $^ -Wl,--end-group $(FUZZ_LINK) $(FUZZ_LIBS)

.PHONY: fuzz $(ALL_FUZZERS:%=fuzz-%)
test-programs: $(ALL_FUZZERS:%=$(BUILD)/tests/replay/%)

fuzz:
	scripts/install-packages build fuzz
	$(MAKE) $(FUZZERS:%=fuzz-%)

$(ALL_FUZZERS:%=fuzz-%): fuzz-%: $(BUILD)/fuzz/%
	scripts/fuzz $< $(FUZZ_SECONDS)
