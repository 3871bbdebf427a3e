IMAGE_LIBS := -larchive -lnettle -lz
PROGRAM_LIBS += $(IMAGE_LIBS)

all: $(BUILD)/bin/glovebox-image

$(BUILD)/bin/glovebox-image: $(BUILD)/obj/host/cmd/image/main.c.o $(HOST_PARTS)
	@mkdir -p $(@D)
	$(CC) -pie $(HARDENED_LINK) $(LDFLAGS) -o $@ $^ $(IMAGE_LIBS) -ljansson

.PHONY: test-images
test-images: all
	scripts/install-packages test images
	$(PYTEST) tests/images/real_images.py $(TESTS)
