/* Gathers the product's variables in one place, so that machine.c can put them back after each input. */
SECTIONS
{
	.product_state : ALIGN(64)
	{
		product_state_start = .;
		EXCLUDE_FILE(*/tests/fuzz/* *libclang_rt*) *.c.o(.data .data.* .bss .bss.*)
		. = ALIGN(64);
		product_state_end = .;
	}
}
INSERT AFTER .data;
