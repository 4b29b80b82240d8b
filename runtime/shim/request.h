/* Turns a part of the plan into the request that the guest's init reads. */
#pragma once

#include "policy/plan.h"

/*
 * Asks the guest to create the process, with these of enum wire_flag besides the plan's. The main
 * one's request also describes the sandbox.
 */
void request_send(uint32_t id, const struct plan_process *process, uint32_t flags);
