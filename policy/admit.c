/* Holds a launch or a grant against the node policy, and words a refusal. permit.c confirms. */
#include <stdarg.h>
#include <stdio.h>

#include "policy/grant.h"
#include "policy/statement.h"

int admit_allow(struct ruling *ruling, const char *format, ...)
{
	va_list args;

	ruling->why = (struct error){ 0 };
	va_start(args, format);
	vsnprintf(ruling->why.message, sizeof ruling->why.message, format, args);
	va_end(args);
	return 0;
}

int admit_ceiling(const struct node_policy *node, const struct ceiling *ceiling, uint64_t amount,
		  struct ruling *ruling)
{
	const struct quantity *quantity = ceiling->quantity;
	uint64_t most = ceiling_get(ceiling, &node->maximum);
	struct units_text limit = quantity->format(most);

	ruling->rule = amount < ceiling->floor ? "minimum" : "maximum";
	if (ceiling_check(ceiling, amount, &ruling->why) < 0)
		return -EPERM;
	ruling->rule = "maximum";
	if (!core_within_limit(amount, most)) {
		autojson json_object *wanted = quantity_to_json(quantity, amount);

		error_set(&ruling->why, EPERM, "the node policy allows at most %s", limit.text);
		return error_hint(&ruling->why,
				  "ask for less, or set \"maximum\": {\"%s\": %s} in %s",
				  ceiling->name, json_text(wanted), node->file);
	}
	if (most == 0)
		return admit_allow(ruling, "the node policy sets no maximum");
	return admit_allow(ruling, "it is within the maximum of %s", limit.text);
}

/* The guest works on a copy of its workspace, so a launch only reads it. */
int admit_workspace(const struct node_policy *node, const char *path, struct ruling *ruling)
{
	return admit_path(node, path, CORE_READ, ruling);
}

int admit_grant(const struct node_policy *node, const struct grant *grant, uint64_t timeout_ms,
		struct ruling *ruling)
{
	enum core_level level = grant->writable ? CORE_WRITE : CORE_READ;
	uint64_t most = node->max_lifetime_ms;

	if ((grant->kind == GRANT_MOUNT ? admit_path(node, grant->source, level, ruling)
					: admit_network(node, grant, ruling)) < 0)
		return -EPERM;
	/* A grant ends with its sandbox, so a timeout bounds it as well as a lifetime does. */
	if (core_within_limit(grant->lifetime_ms, most) || core_within_limit(timeout_ms, most))
		return 0;

	struct units_text limit = units_duration(most);
	ruling->rule = "max_grant_lifetime";
	error_set(&ruling->why, EPERM, "the node policy lets a grant last at most %s", limit.text);
	return error_hint(
		&ruling->why,
		"ask with --for %s (at launch: --timeout %s, or \"for\" in a policy file), "
		"or raise \"max_grant_lifetime\" in %s",
		limit.text, limit.text, node->file);
}

int admit_confirm(bool permitted, struct error *err)
{
	if (permitted)
		return 0;
	error_set(err, EPERM, "the node policy does not allow it, and no rule says why");
	return error_hint(err,
			  "this is a fault in sandboxd: please report it with the node policy");
}

static int admit_one(const struct node_policy *node, const struct grant *grant, uint64_t timeout_ms,
		     struct error *err)
{
	struct ruling ruling = { 0 };

	if (admit_grant(node, grant, timeout_ms, &ruling) == 0)
		return 0;
	*err = ruling.why;
	if (grant->kind == GRANT_MOUNT)
		return error_wrap(err, "cannot mount %s%s", grant->source,
				  grant->writable ? " read-write" : "");

	autofree char *flags = grant_to_flags(grant);
	return error_wrap(err, "cannot grant %s", flags);
}

int policy_admit_grant(const struct node_policy *node, const struct grant *grant, struct error *err)
{
	return admit_one(node, grant, 0, err) ?: admit_confirm(permit_grant(node, grant, 0), err);
}

int policy_admit_path(const struct node_policy *node, const char *path, bool writable,
		      struct error *err)
{
	enum core_level level = writable ? CORE_WRITE : CORE_READ;
	struct ruling ruling = { 0 };

	if (admit_path(node, path, level, &ruling) == 0)
		return admit_confirm(permit_path(node, path, level), err);
	*err = ruling.why;
	return error_wrap(err, "cannot %s %s", writable ? "write to" : "use", path);
}

/* Only those that are given. */
static int admit_ceilings(const struct node_policy *node, const struct ceilings *ceilings,
			  struct error *err)
{
	for (const struct ceiling *ceiling = ceiling_table; ceiling->name; ceiling++) {
		uint64_t amount = ceiling_get(ceiling, ceilings);
		struct ruling ruling = { 0 };

		if (amount && admit_ceiling(node, ceiling, amount, &ruling) < 0) {
			*err = ruling.why;
			return error_wrap(err, "cannot set %s to %s", ceiling->name,
					  ceiling->quantity->format(amount).text);
		}
	}
	return 0;
}

int policy_admit_update(const struct node_policy *node, const struct launch_policy *launch,
			const struct ceilings *changes, struct error *err)
{
	/* The maximum stands in for each ceiling that stays as it is. */
	struct ceilings changed = node->maximum;
	uint64_t timeout_ms = changes->timeout_ms;

	ceilings_merge(&changed, changes);
	if (admit_ceilings(node, changes, err) < 0)
		return -err->code;
	/* A grant may have been admitted only because the timeout would end it. */
	for (size_t i = 0; timeout_ms && node->max_lifetime_ms && i < launch->grant_count; i++)
		if (admit_one(node, &launch->grants[i], timeout_ms, err) < 0 ||
		    admit_confirm(permit_grant(node, &launch->grants[i], timeout_ms), err) < 0)
			return error_wrap(err, "cannot set timeout to %s",
					  units_duration(timeout_ms).text);
	return admit_confirm(permit_ceilings(node, &changed), err);
}

int policy_admit(const struct node_policy *node, const struct launch_policy *launch,
		 struct error *err)
{
	struct ceilings ceilings = launch->ceilings;
	struct ruling ruling = { 0 };

	/* Whatever has a maximum has a default, so what stays zero may be unlimited. */
	node_policy_fill_defaults(node, &ceilings);
	if (admit_ceilings(node, &ceilings, err) < 0)
		return -err->code;
	if (launch->workspace && admit_workspace(node, launch->workspace, &ruling) < 0) {
		*err = ruling.why;
		return error_wrap(err, "cannot use %s as a workspace", launch->workspace);
	}
	for (size_t i = 0; i < launch->grant_count; i++) {
		const struct grant *grant = &launch->grants[i];

		if (admit_one(node, grant, ceilings.timeout_ms, err) < 0 ||
		    (grant->kind == GRANT_SECRET &&
		     launch_policy_check_secret(launch, grant, err) < 0))
			return -err->code;
	}
	return admit_confirm(permit_launch(node, launch, &ceilings), err);
}
