/* The check of the IP interfaces. It lists them, and sends nothing. */
#pragma once

#include <ifaddrs.h>

#include "launcher/commands/doctor/exam.h"

/* `all` is what getifaddrs gives. */
void dp_examine_interfaces(dp_exam *exam, const struct ifaddrs *all);
