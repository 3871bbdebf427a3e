/* fake_platform: takes the place of the trap platform in a machine, and checks each mapping that it is asked for. */
#pragma once
#include "tests/fuzz/machine.h"

void fake_platform_set_guest(guest_code *guest);
