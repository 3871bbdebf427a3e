# The sentry's seccomp filters are compiled here, so that neither program needs libseccomp when it runs.
$(BUILD)/tools/sentry_filter: tools/sentry_filter.c
	@mkdir -p $(@D)
	$(COMPILE) -o $@ $< -lseccomp

$(BUILD)/gen/sentry_filters.h: $(BUILD)/tools/sentry_filter
	@mkdir -p $(@D)
	$< > $@

GENERATED += $(BUILD)/gen/sentry_filters.h
