/* The check that a node has the data files, and rclone if the config needs it. */
#pragma once

#include "comm/group.h"
#include "launcher/commands/doctor/exam.h"

void dp_examine_data(dp_exam *exam, dp_group *group);
