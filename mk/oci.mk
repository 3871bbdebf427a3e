# Static, as glovebox is: an engine runs it several times for each container.
all: $(BUILD)/bin/glovebox-oci
CONTAINER_LIBS := -lseccomp
PROGRAM_LIBS += $(CONTAINER_LIBS)

$(BUILD)/bin/glovebox-oci: $(BUILD)/obj/host/cmd/oci/main.c.o $(HOST_PARTS)
	@mkdir -p $(@D)
	$(CC) -static-pie $(HARDENED_LINK) $(LDFLAGS) -o $@ $^ $(CONTAINER_LIBS) $(HOST_LIBS)
