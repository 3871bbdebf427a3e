# The guest's vDSO is built on its own, and embedded in the sentry.
VDSO := $(BUILD)/gen/vdso.so
GENERATED += $(VDSO)
LANGUAGE += -DVDSO_IMAGE=\"$(VDSO)\"

$(VDSO): sentry/vdso/vdso.c sentry/vdso/vdso.lds include/abi/vdso.h
	@mkdir -p $(@D)
	$(CC) $(LANGUAGE) $(WARNINGS) -O2 -fPIC -fno-stack-protector -fcf-protection=none -nostdlib -shared -s -o $@ $< \
		-Wl,-T,sentry/vdso/vdso.lds,-soname,linux-vdso.so.1,--hash-style=both,--eh-frame-hdr,--build-id=none,--no-undefined

$(foreach flavour,obj asan fuzz-objects,$(BUILD)/$(flavour)/sentry/mm/vdso.c.o): $(VDSO)
