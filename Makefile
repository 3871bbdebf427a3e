# make          the programs, in build/bin/
# make test     unit, guest and end-to-end tests
# make lint     formatting, static analysis, types and the order of includes
BUILD ?= build
PYTHON ?= /usr/bin/python3
CFLAGS ?= -O2 -g

LANGUAGE := -std=gnu17 -D_GNU_SOURCE -I. -Iinclude -I$(BUILD)/gen
WARNINGS := -Wall -Wextra -Wshadow -Wformat=2 -Wvla -Wstrict-prototypes -Wmissing-prototypes -Wundef \
	-Wimplicit-fallthrough -Wno-sign-compare -Wno-unused-parameter -Wno-missing-field-initializers
# gcc has this from version 12, and clang from 16.
ZEROED_LOCALS := $(shell $(CC) -ftrivial-auto-var-init=zero -Werror -E -x c /dev/null >/dev/null 2>&1 && \
	echo -ftrivial-auto-var-init=zero)
HARDENING := -fPIE -U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=2 -fstack-protector-strong -fstack-clash-protection \
	-fno-strict-aliasing -fno-delete-null-pointer-checks $(ZEROED_LOCALS)
HARDENED_LINK := -Wl,-z,relro,-z,now,-z,noexecstack,-z,pack-relative-relocs
SANITIZERS := -O1 -g -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer -fno-strict-aliasing
COMPILE = $(CC) $(LANGUAGE) $(WARNINGS) $(CPPFLAGS) -MMD -MP

sources = $(sort $(shell find $(1) \( -name '*.c' -o -name '*.S' \) -not -path 'sentry/vdso/*' 2>/dev/null))
objects = $(patsubst %,$(BUILD)/$(1)/%.o,$(2))

LIB_SOURCES := $(call sources,lib)
SENTRY_SOURCES := $(call sources,runtime platform fs net sentry)
HOST_SOURCES := $(call sources,host)
# Each program outside the sentry has a main.c, and takes from these only what it reaches.
HOST_PARTS := $(BUILD)/obj/host/base/panic.c.o $(BUILD)/host.a $(BUILD)/lib.a

.DELETE_ON_ERROR:
.SECONDARY:
.PHONY: all clean
all:

# Each file is named for its main target, and uses only what those before it define.
include mk/all.mk mk/library.mk mk/install.mk mk/test.mk mk/fuzz.mk mk/bench.mk mk/lint.mk

$(BUILD)/obj/%.o: % | $(GENERATED)
	@mkdir -p $(@D)
	$(COMPILE) $(HARDENING) $(CFLAGS) -c -o $@ $<

$(BUILD)/lib.a: $(call objects,obj,$(LIB_SOURCES))
	rm -f $@ && $(AR) rcs $@ $^

$(BUILD)/host.a: $(call objects,obj,$(filter-out %/main.c,$(HOST_SOURCES)))
	rm -f $@ && $(AR) qcs $@ $^

clean:
	rm -rf $(BUILD)

-include $(shell find $(BUILD) -name '*.d' 2>/dev/null)
