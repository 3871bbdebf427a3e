# Debian's capstone holds every architecture, and relocating their tables costs each start 1.5 ms.
# Defining the others' entry points away leaves only x86 to be linked.
CAPSTONE_X86 = $(shell nm -u $$($(CC) -print-file-name=libcapstone.a) 2>/dev/null | \
	awk '$$2 ~ /_(global_init|option)$$/ && $$2 !~ /^(X86|cs)_/ { print "-Wl,--defsym=" $$2 "=abort" }' | sort -u) -lcapstone
