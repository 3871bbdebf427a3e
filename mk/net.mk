# The monitor looks names up with c-ares, which neither blocks nor needs glibc's loadable modules.
# Ubuntu 24.04 has its archive as libcares_static.a.
HOST_LIBS += $(if $(filter /%,$(shell $(CC) -print-file-name=libcares_static.a)),-lcares_static,-lcares)

$(BUILD)/benchmarks/stream: $(BUILD)/obj/benchmarks/stream.c.o
	@mkdir -p $(@D)
	$(CC) -o $@ $^

# Only calls of c-ares that we never make look up service names, which would bring those modules back.
$(BUILD)/bin/glovebox: HOST_LIBS += \
	$(foreach name,getservbyname getservbyname_r getservbyport getservbyport_r,-Wl,--wrap=$(name),--defsym=__wrap_$(name)=abort)
