# Static, as glovebox is: an engine runs it several times for each container.
all: $(BUILD)/bin/glovebox-oci

$(BUILD)/bin/glovebox-oci: $(BUILD)/obj/host/oci/main.c.o $(HOST_PARTS)
	@mkdir -p $(@D)
	$(CC) -static-pie $(HARDENED_LINK) $(LDFLAGS) -o $@ $^ $(HOST_LIBS)
