#pragma once

#include "trainer/data/formats/list.h" /* Old name. */
