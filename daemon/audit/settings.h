/* The operator's audit.json: when the log is rotated, how long it is kept, and where it is sent. */
#pragma once

#include "common/json.h"

#define AUDIT_SETTINGS_FILE "audit.json"
#define AUDIT_SETTINGS_VERSION 1
#define AUDIT_MAX_TARGETS 8

struct audit_settings {
	uint64_t rotate_size;
	uint64_t max_size, max_age_ms; /* 0 for no limit */
	uint64_t min_age_ms;           /* `max_size` removes nothing younger */
	json_object *forward;          /* an array of checked targets, or NULL */
};

extern const struct json_key audit_settings_keys[], audit_target_keys[];

/* NULL bytes give the defaults. After a failure, the settings remove nothing and send nothing. */
int audit_settings_from_text(const char *bytes, size_t length, struct audit_settings *settings,
			     struct error *err);
int audit_settings_load(const char *folder, struct audit_settings *settings, struct error *err);
