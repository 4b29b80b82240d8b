/*
 * The end of a sandbox, however it came: release what it held, record it, then keep it as stopped
 * or remove it. Every step can be repeated, so a daemon that dies midway leaves it to the next.
 */
#pragma once

#include "daemon/sandbox/sandbox.h"

/* Takes over the report, and dismisses the shim when all is done. */
void end_with_report(struct sandbox *sandbox, json_object *report, struct shim *shim);
void end_with_failure(struct sandbox *sandbox, const struct error *err);
/* For a shim that is gone: by the report that it left, if it left one. */
void end_without_shim(struct sandbox *sandbox);
/* For a launch on record of which a power cut has left nothing else. */
void end_record_lost(const char *id, const char *name);

/* Ends the sandbox if need be, removes it, and answers the request. */
void end_remove(struct sandbox *sandbox, struct request *request);
