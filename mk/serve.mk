SERVE_LIBS := -lmicrohttpd -lz
PROGRAM_LIBS += $(SERVE_LIBS)

all: $(BUILD)/bin/glovebox-serve

$(BUILD)/bin/glovebox-serve: $(BUILD)/obj/host/cmd/serve/main.c.o $(HOST_PARTS)
	@mkdir -p $(@D)
	$(CC) -pie $(HARDENED_LINK) $(LDFLAGS) -o $@ $^ $(SERVE_LIBS) $(HOST_LIBS) -pthread
