# The drivers' sources are embedded.
$(foreach flavour,obj asan fuzz-objects,$(BUILD)/$(flavour)/host/interpreter/language.c.o): \
	$(wildcard host/interpreter/drivers/driver.*)
