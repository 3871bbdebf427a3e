/* One read-only, executable segment, with the clock's page just below it. */
SECTIONS {
	clock_page = . - 0x1000;
	. = SIZEOF_HEADERS;
	.hash : { *(.hash) } :text
	.gnu.hash : { *(.gnu.hash) }
	.dynsym : { *(.dynsym) }
	.dynstr : { *(.dynstr) }
	.gnu.version : { *(.gnu.version) }
	.gnu.version_d : { *(.gnu.version_d) }
	.dynamic : { *(.dynamic) } :text :dynamic
	.rodata : { *(.rodata*) } :text
	.eh_frame_hdr : { *(.eh_frame_hdr) } :text :eh_frame_hdr
	.eh_frame : { KEEP(*(.eh_frame)) } :text
	.text : { *(.text*) }
	/DISCARD/ : { *(.note*) *(.comment) *(.data*) *(.bss*) }
}

PHDRS {
	text PT_LOAD FLAGS(5) FILEHDR PHDRS;
	dynamic PT_DYNAMIC FLAGS(4);
	eh_frame_hdr PT_GNU_EH_FRAME;
}

VERSION {
	LINUX_2.6 {
		global: __vdso_clock_gettime; __vdso_gettimeofday; __vdso_time;
		local: *;
	};
}
