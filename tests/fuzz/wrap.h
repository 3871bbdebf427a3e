/*
 * wrap: lets test code stand between the product and a function that it calls in another file.
 *
 * After `WRAP(name);` at the start of a line, such calls reach __wrap_name, which may call __real_name.
 * mk/fuzz.mk finds these lines and tells the linker.
 */
#pragma once

#define WRAP(name) __typeof__(name) __real_##name, __wrap_##name
