/* How each kind of grant is read, written and compared. Only policy/ includes this. */
#pragma once

#include "policy/grant.h"

/* The keys that every kind has, for a table of struct json_key. */
#define GRANT_COMMON_KEYS                             \
	{ "kind", JSON_STRING }, { "for", JSON_ANY }, \
	{                                             \
		"expires_at_ms", JSON_INT             \
	}

/* The readers may leave a grant half filled when they fail. */
struct grant_form {
	const char *name;
	const char *list; /* its key in a launch policy */
	const char *noun, *usage;
	size_t most;
	const struct json_key *keys;

	int (*parse)(const char *text, const struct path_context *paths, struct grant *grant,
		     struct error *err);
	/* The keys have been checked. */
	int (*read)(json_object *object, const struct path_context *paths, struct grant *grant,
		    struct error *err);
	void (*write)(const struct grant *grant, json_object *object);
	/* The value of its flag. */
	char *(*format)(const struct grant *grant);
	bool (*matches)(const struct grant *grant, const struct grant *match);
};

extern const struct grant_form grant_mount_form, grant_allow_form, grant_secret_form,
	grant_publish_form;
extern const struct grant_form *const grant_forms[GRANT_KINDS];

/* These judge one more grant against those of a launch or of a set. */

int grant_check_room(const struct grant *grants, size_t count, enum grant_kind kind,
		     struct error *err);
int grant_check_secret(const struct grant *grants, size_t count, const struct grant *secret,
		       struct error *err);
int grant_check_publish(const struct grant *grants, size_t count, const struct grant *publish,
			struct error *err);

/* Adds a copy at the end of an array that grows by doubling. */
void grant_append(struct grant **grants, size_t *count, size_t *capacity,
		  const struct grant *grant);
