/* Holds the guest's requests to the sandbox's allowance. */
#pragma once

#include "runtime/broker/request.h"

/* Takes the allowance, if the broker was started with one. Returns a negative errno. */
int meter_init(void);
/* Runs a request that has been checked, after any wait that is due, or refuses it with -EDQUOT. */
int meter_run(struct request *request, int (*run)(struct request *request));
