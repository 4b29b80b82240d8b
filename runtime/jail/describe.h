/* A jail as the inventory lists it, from the very tables that build it. */
#pragma once

#include "common/json.h"
#include "runtime/jail/jail.h"

/* Sets "syscalls", "ioctls", "paths", "devices" and "privileges", as they are for this user. */
void jail_describe(const struct jail *jail, json_object *component);
