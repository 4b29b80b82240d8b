#include "policy/secret_value.h"

#include <ctype.h>

int secret_value_check(const struct grant *grant, const char *value, size_t length,
		       struct error *err)
{
	if (!value || length == 0)
		return error_set(err, EINVAL, "the secret %s has no value", grant->name);
	if (length > SECRET_VALUE_MAX)
		return error_set(err, EINVAL, "the secret %s is longer than %d bytes", grant->name,
				 SECRET_VALUE_MAX);

	/* A server would trim a space, and echo something that is not quite the value. */
	bool fits = value[0] != ' ' && value[length - 1] != ' ';
	for (size_t i = 0; i < length; i++)
		fits &= !iscntrl((unsigned char)value[i]);
	if (fits)
		return 0;
	error_set(err, EINVAL, "the secret %s cannot be put into an HTTP header", grant->name);
	return error_hint(
		err, "it must be one line, with no control character, and no space at either end");
}

int secret_value_check_json(const struct grant *grant, json_object *value, struct error *err)
{
	bool is_text = json_object_is_type(value, json_type_string);

	if (grant->kind != GRANT_SECRET)
		return value ? error_set(err, EINVAL, "only a secret has a value") : 0;
	return secret_value_check(grant, is_text ? json_object_get_string(value) : NULL,
				  json_object_get_string_len(value), err);
}

static char *key_of(const struct grant *grant)
{
	return xasprintf("%s@%s", grant->name, grant->destinations->host.text);
}

void secret_value_put(json_object *values, const struct grant *grant, json_object *value)
{
	autofree char *key = key_of(grant);

	json_set(values, key, value);
}

json_object *secret_value_get(json_object *values, const struct grant *grant)
{
	autofree char *key = grant->kind == GRANT_SECRET ? key_of(grant) : NULL;

	return key ? json_get(values, key) : NULL;
}
