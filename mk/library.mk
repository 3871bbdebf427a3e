# libglovebox. Its parts are first joined into one object that shows only glovebox_* names, for both of its forms.
LIBRARY_VERSION := $(shell sed -n 's/^.define GLOVEBOX_VERSION "\(.*\)"/\1/p' include/glovebox/glovebox.h)
LIBRARY_SONAME := libglovebox.so.0
LIBRARY_SOURCES := $(call sources,host/client) host/base/descriptor.c host/base/mask.c host/base/problem.c \
	host/base/panic.c host/base/sibling.c host/base/request.c host/base/state.c $(call sources,host/archive) lib/archive.c lib/message.c lib/text.c
OBJCOPY ?= objcopy

all: $(BUILD)/lib/libglovebox.so $(BUILD)/lib/libglovebox.a $(BUILD)/lib/pkgconfig/glovebox.pc

$(BUILD)/pic/%.o: % | $(GENERATED)
	@mkdir -p $(@D)
	$(COMPILE) $(HARDENING) $(CFLAGS) -fPIC -fvisibility=hidden -fno-lto -ffunction-sections -c -o $@ $<

# What no public function reaches is dropped.
$(BUILD)/pic/libglovebox.o: $(call objects,pic,$(LIBRARY_SOURCES)) mk/library.mk
	$(LD) -r --gc-sections --gc-keep-exported -o $@ $(filter %.o,$^)
	$(OBJCOPY) --localize-hidden $@

$(BUILD)/lib/libglovebox.a: $(BUILD)/pic/libglovebox.o
	@mkdir -p $(@D)
	rm -f $@ && $(AR) rcs $@ $^

$(BUILD)/lib/$(LIBRARY_SONAME): $(BUILD)/pic/libglovebox.o
	@mkdir -p $(@D)
	$(CC) -shared -Wl,-soname,$(LIBRARY_SONAME),--no-undefined $(HARDENED_LINK) $(LDFLAGS) -o $@ $^

$(BUILD)/lib/libglovebox.so: $(BUILD)/lib/$(LIBRARY_SONAME)
	ln -sf $(LIBRARY_SONAME) $@

# $(call pkg_config_file,INCLUDEDIR,LIBDIR) prints glovebox.pc. The one made here is for the build tree.
pkg_config_file = sed -e 's|@INCLUDEDIR@|$(1)|' -e 's|@LIBDIR@|$(2)|' -e 's|@VERSION@|$(LIBRARY_VERSION)|' \
	host/client/glovebox.pc.in

$(BUILD)/lib/pkgconfig/glovebox.pc: host/client/glovebox.pc.in include/glovebox/glovebox.h
	@mkdir -p $(@D)
	$(call pkg_config_file,$(CURDIR)/include,$(abspath $(BUILD))/lib) > $@

test-programs: $(BUILD)/tests/library-tests

$(BUILD)/tests/library-tests: $(call objects,asan,tests/support/harness.c $(call sources,tests/library) $(LIBRARY_SOURCES))
	@mkdir -p $(@D)
	$(CC) $(SANITIZERS) -o $@ $^
