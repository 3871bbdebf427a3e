/*
 * xstate: the layout of the vector state that we save for a guest. Private to platform/.
 */
#pragma once
#include "platform/platform.h"

enum {
	XSTATE_MXCSR = 24,
	XSTATE_MXCSR_MASK = 28,
	XSTATE_SOFTWARE = 464,
	XSTATE_HEADER = 512,
	XSTATE_LEAST_BYTES = 576
};

/* Returns false if the processor lacks XSAVE. */
bool xstate_init(void);
bool xstate_is_valid(const void *area);
void xstate_set_initial(void *area);
/* Makes an area that was copied from the guest's reach one that xstate_is_valid accepts. */
void xstate_tidy(void *area);
