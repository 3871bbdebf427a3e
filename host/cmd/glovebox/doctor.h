/* doctor: says which platforms and confinement layers this host offers, by starting a sandbox on each platform. */
#pragma once

/* words follow the command's name. Returns the exit status: 0 if the default platform works. */
int command_doctor(char **words);
