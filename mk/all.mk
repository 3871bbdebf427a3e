# The programs, and the sources that are generated for them.
all: $(addprefix $(BUILD)/bin/,glovebox glovebox-sentry glovebox-image glovebox-oci glovebox-serve containerd-shim-glovebox-v2)

SENTRY_LIBS = -lm -pthread
# The monitor looks names up with c-ares, which neither blocks nor needs glibc's loadable modules.
# Ubuntu 24.04 has its archive as libcares_static.a.
CARES := $(if $(filter /%,$(shell $(CC) -print-file-name=libcares_static.a)),-lcares_static,-lcares)
# Workspaces and secrets are encrypted with libsodium, which is initialised only when one is used.
HOST_LIBS := -ljansson $(CARES) -lsodium
# What only the other programs link, so that `glovebox run` does not pay for it at start-up.
IMAGE_LIBS := -larchive -lnettle -lz
CONTAINER_LIBS := -lseccomp
SERVE_LIBS := -lmicrohttpd -lz
PROGRAM_LIBS := $(IMAGE_LIBS) $(CONTAINER_LIBS) $(SERVE_LIBS) -lprotobuf-c

# The sentry's seccomp filters are compiled here, so that neither program needs libseccomp when it runs.
$(BUILD)/tools/sentry_filter: tools/sentry_filter.c
	@mkdir -p $(@D)
	$(COMPILE) -o $@ $< -lseccomp

$(BUILD)/gen/sentry_filters.h: $(BUILD)/tools/sentry_filter
	@mkdir -p $(@D)
	$< > $@

GENERATED += $(BUILD)/gen/sentry_filters.h

# The guest's vDSO is built on its own, and embedded in the sentry.
VDSO := $(BUILD)/gen/vdso.so
GENERATED += $(VDSO)
LANGUAGE += -DVDSO_IMAGE=\"$(VDSO)\"

$(VDSO): sentry/vdso/vdso.c sentry/vdso/vdso.lds include/abi/vdso.h
	@mkdir -p $(@D)
	$(CC) $(LANGUAGE) $(WARNINGS) -O2 -fPIC -fno-stack-protector -fcf-protection=none -nostdlib -shared -s -o $@ $< \
		-Wl,-T,sentry/vdso/vdso.lds,-soname,linux-vdso.so.1,--hash-style=both,--eh-frame-hdr,--build-id=none,--no-undefined

$(foreach flavour,obj asan fuzz-objects,$(BUILD)/$(flavour)/sentry/mm/vdso.c.o): $(VDSO)

# The drivers of code contexts are embedded.
$(foreach flavour,obj asan fuzz-objects,$(BUILD)/$(flavour)/host/interpreter/language.c.o): \
	$(wildcard host/interpreter/drivers/driver.*)

# The messages of containerd's API.
SHIM_MESSAGES := $(patsubst host/cmd/shim/%.proto,$(BUILD)/gen/%.pb-c,$(wildcard host/cmd/shim/*.proto))
GENERATED += $(SHIM_MESSAGES:=.h)
HOST_SOURCES += $(SHIM_MESSAGES:=.c)

$(BUILD)/gen/%.pb-c.c $(BUILD)/gen/%.pb-c.h: host/cmd/shim/%.proto
	@mkdir -p $(@D)
	protoc-c --proto_path=host/cmd/shim --c_out=$(@D) $<

# capstone's tables for other processors hold 70,000 pointers, which a PIE would relocate at every start.
OTHER_PROCESSORS := AArch64 ARM BPF EVM M680X M68K MOS65XX Mips PPC RISCV SH Sparc SystemZ TMS320C64x TRICORE WASM XCore
CAPSTONE_FOR_X86 := -lcapstone $(foreach name,$(OTHER_PROCESSORS:=_global_init) $(OTHER_PROCESSORS:=_option), \
	-Wl,--wrap=$(name),--defsym=__wrap_$(name)=abort)
# sentry/main.c says why.
JEMALLOC := -ljemalloc -Wl,--wrap=je_pages_map,--wrap=je_pages_decommit

# Static, because it starts in an empty root.
$(BUILD)/bin/glovebox-sentry: $(call objects,obj,$(SENTRY_SOURCES)) $(BUILD)/lib.a
	@mkdir -p $(@D)
	$(CC) -static-pie $(HARDENED_LINK) $(LDFLAGS) -o $@ $^ $(CAPSTONE_FOR_X86) $(JEMALLOC) $(SENTRY_LIBS)

$(BUILD)/bin/glovebox: $(BUILD)/obj/host/cmd/glovebox/main.c.o $(HOST_PARTS)
	@mkdir -p $(@D)
	$(CC) -static-pie $(HARDENED_LINK) $(LDFLAGS) -o $@ $^ $(HOST_LIBS)

# Only calls of c-ares that we never make look up service names, which would bring those modules back.
$(BUILD)/bin/glovebox: HOST_LIBS += \
	$(foreach name,getservbyname getservbyname_r getservbyport getservbyport_r,-Wl,--wrap=$(name),--defsym=__wrap_$(name)=abort)

$(BUILD)/bin/glovebox-image: $(BUILD)/obj/host/cmd/image/main.c.o $(HOST_PARTS)
	@mkdir -p $(@D)
	$(CC) -pie $(HARDENED_LINK) $(LDFLAGS) -o $@ $^ $(IMAGE_LIBS) -ljansson

$(BUILD)/bin/glovebox-serve: $(BUILD)/obj/host/cmd/serve/main.c.o $(HOST_PARTS)
	@mkdir -p $(@D)
	$(CC) -pie $(HARDENED_LINK) $(LDFLAGS) -o $@ $^ $(SERVE_LIBS) $(HOST_LIBS) -pthread

# These two are static, as glovebox is: an engine runs them several times for each container.
$(BUILD)/bin/glovebox-oci: $(BUILD)/obj/host/cmd/oci/main.c.o $(HOST_PARTS)
	@mkdir -p $(@D)
	$(CC) -static-pie $(HARDENED_LINK) $(LDFLAGS) -o $@ $^ $(CONTAINER_LIBS) $(HOST_LIBS)

$(BUILD)/bin/containerd-shim-glovebox-v2: $(BUILD)/obj/host/cmd/shim/main.c.o $(HOST_PARTS)
	@mkdir -p $(@D)
	$(CC) -static-pie $(HARDENED_LINK) $(LDFLAGS) -o $@ $^ -lprotobuf-c $(CONTAINER_LIBS) $(HOST_LIBS)
