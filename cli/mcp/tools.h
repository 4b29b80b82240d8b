/*
 * What a model can do through `sandboxctl mcp`. Each tool makes one fixed request about one
 * sandbox. Its arguments are hostile: they only ever become a value in a body or a query.
 */
#pragma once

#include "cli/mcp/subject.h"

/* As tools/list gives them. */
json_object *tools_describe(const struct subject *subject);
bool tools_has(const struct subject *subject, const char *name);
/* Starts the sandbox if need be, and sets `ready` if it could. Gives the result of tools/call. */
json_object *tools_call(struct subject *subject, const char *name, json_object *arguments);
