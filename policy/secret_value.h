/*
 * The values of secrets, which travel beside a plan or a grant and are never part of one. No error
 * quotes a value.
 */
#pragma once

#include "policy/grant.h"

#define SECRET_VALUE_MAX 8192

/* Refuses NULL, and what cannot stand in a header as it is. */
int secret_value_check(const struct grant *grant, const char *value, size_t length,
		       struct error *err);
/* The same for a JSON string. A grant of another kind must have no value. */
int secret_value_check_json(const struct grant *grant, json_object *value, struct error *err);

/* A launch's values are an object of {"NAME@HOST": value}, with hosts in normal form. */
void secret_value_put(json_object *values, const struct grant *grant, json_object *value);
json_object *secret_value_get(json_object *values, const struct grant *grant);
