/*
 * The messages of the Model Context Protocol, with no I/O. It speaks the stateless revision, whose
 * every request names its version, and those that start with "initialize".
 */
#pragma once

#include "cli/mcp/subject.h"

enum protocol_error {
	PROTOCOL_PARSE = -32700,
	PROTOCOL_BAD_REQUEST = -32600,
	PROTOCOL_NO_METHOD = -32601,
	PROTOCOL_BAD_PARAMS = -32602,
	PROTOCOL_INTERNAL = -32603,
	PROTOCOL_BAD_VERSION = -32022,
};

/* What a line asks of the server. At most one is set, and the caller frees it. */
struct protocol_step {
	json_object *response;
	json_object *call;      /* a tools/call request, for a tool that exists */
	json_object *cancelled; /* a request's id */
};

struct protocol_step protocol_read(const struct subject *subject, const char *line, size_t length);

/* Takes over the result. */
json_object *protocol_result(json_object *request, json_object *result);
/* `request` is NULL if none could be read. */
json_object *protocol_error(json_object *request, enum protocol_error code, const char *message);
