/* Published ports: a listener on the host for each grant, whose connections become flows. */
#pragma once

#include "runtime/shim/grants.h"

extern const struct grant_driver publish_driver;

/* Tells the attached clients where each port is published. */
void publish_announce(void);
