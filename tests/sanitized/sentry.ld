/* Gathers the code that keeps spare stubs and stacks charged, so that allocations.c can tell it from the rest. */
SECTIONS
{
	.keeps_spares :
	{
		keeps_spares_start = .;
		*asan/platform/*/*.c.o(.text .text.*)
		*asan/platform/changes.c.o(.text .text.*)
		*asan/lib/fiber.c.o(.text .text.*)
		*asan/platform/pool.c.o(.text .text.*)
		keeps_spares_end = .;
	}
}
INSERT AFTER .text;
