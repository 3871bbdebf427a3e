/* Gathers the code that keeps spare stubs and stacks charged, so that allocations.c can tell it from the rest. */
SECTIONS
{
	.keeps_spares :
	{
		keeps_spares_start = .;
		EXCLUDE_FILE(*/host_file.c.o) *asan/platform/*/*.c.o(.text .text.*)
		*asan/runtime/fiber.c.o(.text .text.*)
		keeps_spares_end = .;
	}
}
INSERT AFTER .text;
