# Static, as glovebox is: containerd runs it twice for each container.
SHIM := $(BUILD)/bin/containerd-shim-glovebox-v2
SHIM_MESSAGES := $(patsubst host/cmd/shim/%.proto,$(BUILD)/gen/%.pb-c,$(wildcard host/cmd/shim/*.proto))
GENERATED += $(SHIM_MESSAGES:=.h)
HOST_SOURCES += $(SHIM_MESSAGES:=.c)
PROGRAM_LIBS += -lprotobuf-c

all: $(SHIM)

$(BUILD)/gen/%.pb-c.c $(BUILD)/gen/%.pb-c.h: host/cmd/shim/%.proto
	@mkdir -p $(@D)
	protoc-c --proto_path=host/cmd/shim --c_out=$(@D) $<

$(SHIM): $(BUILD)/obj/host/cmd/shim/main.c.o $(HOST_PARTS)
	@mkdir -p $(@D)
	$(CC) -static-pie $(HARDENED_LINK) $(LDFLAGS) -o $@ $^ -lprotobuf-c $(CONTAINER_LIBS) $(HOST_LIBS)

# The cycles that `make test` runs a few of, 100 times over.
.PHONY: test-container-cycles
test-container-cycles: all
	scripts/install-packages test
	GLOVEBOX_CYCLES=100 $(PYTEST) tests/containerd/test_recovery.py -k cycles $(TESTS)
