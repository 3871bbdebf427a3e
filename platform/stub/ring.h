/*
 * ring: feeds a stub's mapper and learns what it has done. Private to platform/stub/.
 */
#pragma once
#include "platform/stub/stub.h"

/* Gives a zeroed stub its pages. Returns false without memory; call ring_close either way. */
MUST_CHECK bool ring_open(struct stub *stub);
/* Only once the process is gone, or was never made. */
void ring_close(struct stub *stub);
/* Needs room for one entry. */
void ring_push(struct stub *stub, struct host_call call);
/* Has the mapper acknowledge all that is on the ring, and wake the sentry then. */
void ring_ask_for_receipt(struct stub *stub);
/* Whether all that is on the ring has been acknowledged. */
bool ring_is_settled(const struct stub *stub);
/* Asks for receipts wherever released pages wait for one. Returns whether any do. */
bool rings_hurry_pages(void);
