#include "policy/grant.h"

#include "common/strv.h"
#include "common/text.h"
#include "policy/ceiling.h"
#include "policy/config.h"
#include "policy/core.h"
#include "policy/grant_form.h"
#include "policy/path.h"

const struct grant_form *const grant_forms[GRANT_KINDS] = {
	[GRANT_MOUNT] = &grant_mount_form,
	[GRANT_ALLOW] = &grant_allow_form,
	[GRANT_SECRET] = &grant_secret_form,
	[GRANT_PUBLISH] = &grant_publish_form,
};

const char *grant_kind_name(enum grant_kind kind)
{
	return grant_forms[kind]->name;
}

void grant_free(struct grant *grant)
{
	for (size_t i = 0; i < grant->destination_count; i++)
		destination_free(&grant->destinations[i]);
	free(grant->destinations);
	free(grant->source);
	free(grant->target);
	free(grant->name);
	free(grant->file);
	*grant = (struct grant){ 0 };
}

static int hand_over(struct grant *grant, struct grant *out)
{
	*out = *grant;
	*grant = (struct grant){ 0 };
	return 0;
}

static int parse_kind(const char *name, enum grant_kind *kind, struct error *err)
{
	for (enum grant_kind each = 0; each < GRANT_KINDS; each++) {
		if (streq(name, grant_kind_name(each))) {
			*kind = each;
			return 0;
		}
	}
	error_set(err, EINVAL, "\"%s\" is not a kind of grant", name);
	return error_hint(err, "the kinds are: mount, allow, secret, publish");
}

int grant_from_flag(const char *flag, const char *value, const struct path_context *paths,
		    struct grant *out, struct error *err)
{
	autogrant struct grant grant = { 0 };

	if (parse_kind(flag, &grant.kind, err) < 0 ||
	    grant_forms[grant.kind]->parse(value, paths, &grant, err) < 0)
		return -err->code;
	return hand_over(&grant, out);
}

int grant_match_from_flag(const char *flag, const char *value, const struct path_context *paths,
			  struct grant *out, struct error *err)
{
	autogrant struct grant match = { .kind = GRANT_MOUNT };

	if (!streq(flag, "mount") || strstr(value, ":/"))
		return grant_from_flag(flag, value, paths, out, err);
	if (path_guest(value, &match.target, err) < 0)
		return -err->code;
	return hand_over(&match, out);
}

int grant_parse_lifetime(struct grant *grant, const char *text, struct error *err)
{
	return quantity_from_text(&quantity_duration, text, &grant->lifetime_ms, err);
}

static int read_object(json_object *object, const struct path_context *paths, struct grant *grant,
		       struct error *err)
{
	const struct grant_form *form = grant_forms[grant->kind];
	enum grant_kind named;

	if (config_check_keys(object, form->keys, err) < 0)
		return -err->code;
	if (parse_kind(json_get_string(object, "kind", form->name), &named, err) < 0)
		return config_blame_key(object, "kind", err);
	if (named != grant->kind) {
		error_set(err, EINVAL, "expected %s", form->noun);
		error_hint(err, "move it to \"%s\"", grant_forms[named]->list);
		return config_blame_key(object, "kind", err);
	}
	if (form->read(object, paths, grant, err) < 0)
		return -err->code;

	grant->expires_at_ms = json_get_int(object, "expires_at_ms", 0);
	if (json_get(object, "expires_at_ms") && grant->expires_at_ms <= 0) {
		error_set(err, EINVAL, "expected a time after 1970");
		error_hint(err, "leave it out, or write a lifetime such as \"for\": \"10m\"");
		return config_blame_key(object, "expires_at_ms", err);
	}
	return quantity_from_json(&quantity_duration, object, "for", &grant->lifetime_ms, err);
}

int grant_from_item(enum grant_kind kind, json_object *value, const struct path_context *paths,
		    struct grant *out, struct error *err)
{
	const struct grant_form *form = grant_forms[kind];
	autogrant struct grant grant = { .kind = kind };
	const char *text = config_string(value);

	if (kind == GRANT_PUBLISH && json_object_is_type(value, json_type_int))
		text = json_text(value);
	if (text)
		return grant_from_flag(form->name, text, paths, out, err);
	if (!json_object_is_type(value, json_type_object)) {
		error_set(err, EINVAL, "%s is not %s",
			  kind == GRANT_SECRET ? "this" : json_text(value), form->noun);
		return error_hint(err, "write %s", form->usage);
	}
	if (read_object(value, paths, &grant, err) < 0)
		return -err->code;
	return hand_over(&grant, out);
}

int grant_from_json(json_object *value, const struct path_context *paths, struct grant *out,
		    struct error *err)
{
	enum grant_kind kind;

	if (parse_kind(json_get_string(value, "kind", "mount"), &kind, err) < 0)
		return config_blame_key(value, "kind", err);
	return grant_from_item(kind, value, paths, out, err);
}

json_object *grant_to_json(const struct grant *grant)
{
	json_object *object = json_object_new_object();

	json_set_string(object, "kind", grant_kind_name(grant->kind));
	grant_forms[grant->kind]->write(grant, object);
	json_set(object, "for", quantity_to_json(&quantity_duration, grant->lifetime_ms));
	if (grant->expires_at_ms)
		json_set_int(object, "expires_at_ms", grant->expires_at_ms);
	return object;
}

char *grant_to_flags(const struct grant *grant)
{
	autofree char *value = grant_forms[grant->kind]->format(grant);
	autostrv char **words = NULL;

	strv_addf(&words, "--%s", grant_kind_name(grant->kind));
	strv_add(&words, value);
	if (grant->lifetime_ms) {
		strv_add(&words, "--for");
		strv_add(&words, units_duration(grant->lifetime_ms).text);
	}
	return text_command(words);
}

struct grant grant_copy(const struct grant *grant)
{
	struct grant copy = *grant;

	copy.source = xstrdup(grant->source);
	copy.target = xstrdup(grant->target);
	copy.name = xstrdup(grant->name);
	copy.file = xstrdup(grant->file);
	if (grant->destinations) {
		copy.destinations = xcalloc(grant->destination_count, sizeof *copy.destinations);
		for (size_t i = 0; i < grant->destination_count; i++)
			copy.destinations[i] = destination_copy(&grant->destinations[i]);
	}
	return copy;
}

bool grant_matches(const struct grant *grant, const struct grant *match)
{
	return grant->kind == match->kind && grant_forms[grant->kind]->matches(grant, match);
}

bool grant_equal(const struct grant *a, const struct grant *b)
{
	autofree char *first = grant_forms[a->kind]->format(a);
	autofree char *second = grant_forms[b->kind]->format(b);

	return grant_matches(a, b) && streq(first, second) && a->writable == b->writable &&
	       a->lifetime_ms == b->lifetime_ms && a->expires_at_ms == b->expires_at_ms;
}

void grant_activate(struct grant *grant, int64_t now_ms)
{
	grant->expires_at_ms = core_expiry(grant->expires_at_ms, grant->lifetime_ms, now_ms);
}

int grant_check_room(const struct grant *grants, size_t count, enum grant_kind kind,
		     struct error *err)
{
	const struct grant_form *form = grant_forms[kind];
	size_t held = 0;

	/* Not counting below the limit keeps the loading of a long list linear. */
	if (count < form->most)
		return 0;
	for (size_t i = 0; i < count; i++)
		held += grants[i].kind == kind;
	if (held < form->most)
		return 0;
	error_set(err, E2BIG, "a sandbox holds at most %zu %s grants", form->most, form->name);
	return error_hint(err, "do without one, or give one grant that covers several");
}

void grant_append(struct grant **grants, size_t *count, size_t *capacity, const struct grant *grant)
{
	struct grant copy = grant_copy(grant);

	if (*count >= *capacity) {
		*capacity = 2 * *count + 1;
		*grants = xreallocarray(*grants, *capacity, sizeof copy);
	}
	(*grants)[(*count)++] = copy;
}
