/* What we ask of an x86-64 host's CPU. */
#pragma once

#include "common/base.h"

bool x86_has_virtualisation(void);
/* Its model and its features, as text to compare. */
char *x86_describe_cpu(void);
/* Measures the time stamp counter's frequency. Takes two milliseconds. */
uint64_t x86_tsc_khz(void);
