/* What the routes that start a process in a running sandbox share. */
#pragma once

#include "daemon/sandbox/sandbox.h"

/*
 * The shim's "session" message for a process and its "timeout", which is taken out of it. It says
 * whom the request is by.
 */
int exec_describe(const struct request *request, const struct sandbox *sandbox,
		  json_object *process, json_object **message, struct error *err);
