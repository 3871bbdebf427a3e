# The monitor looks names up with c-ares, which neither blocks nor needs glibc's loadable modules.
HOST_LIBS += -lcares

$(BUILD)/benchmarks/stream: $(BUILD)/obj/benchmarks/stream.c.o
	@mkdir -p $(@D)
	$(CC) -o $@ $^
