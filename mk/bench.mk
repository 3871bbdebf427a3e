# Beside Linux and, where it is installed, gVisor. BENCH passes options, as in: make bench BENCH=--no-gvisor
.PHONY: bench
bench: all
	scripts/install-packages test jobs
	@mkdir -p $(BUILD)/bench
	set -e; for name in yardstick jobs crowd idle growth; do \
		benchmarks/$$name --glovebox $(BUILD)/bin/glovebox --json $(BUILD)/bench/$$name.json $(BENCH); echo; done
	benchmarks/stalls --glovebox $(BUILD)/bin/glovebox --json $(BUILD)/bench/stalls.json
	benchmarks/chart $(BUILD)/bench/yardstick.json docs/yardstick.svg

$(BUILD)/benchmarks/stream: $(BUILD)/obj/benchmarks/stream.c.o
	@mkdir -p $(@D)
	$(CC) -o $@ $^
