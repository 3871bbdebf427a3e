# Static programs that end-to-end tests run as guests.
GUEST_PROGRAMS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/programs/*.c))

$(BUILD)/tests/programs/%: $(BUILD)/obj/tests/programs/%.c.o
	@mkdir -p $(@D)
	$(CC) -static -o $@ $^ -pthread

test-programs: $(GUEST_PROGRAMS)
