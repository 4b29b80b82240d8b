#include "policy/suggest.h"

#include "common/strv.h"
#include "policy/ceiling.h"
#include "policy/suggest_network.h"

/* What happened at one mount target. */
struct place {
	struct grant
		granted; /* the latest; kept after revocation, as its use may be recorded late */
	struct grant needed; /* the latest that was used, writable only if it was written */
	bool displaced;      /* another source was used here before that */
	bool denied;
};

/* The ceiling is `percent` of the use, and at least `least`, rounded up to a whole `step`. */
static const struct headroom {
	const char *ceiling;
	const char *figure; /* of the exit record */
	bool per_second;
	uint64_t percent, least, step;
} headrooms[] = {
	{ "memory", "memory_peak", false, 150, 128 * MIB, 16 * MIB },
	{ "cpus", "cpu_ms", true, 200, 100, 100 },
	{ "disk", "disk_used", false, 200, 64 * MIB, 16 * MIB },
	{ "timeout", "duration_ms", false, 300, 10000, 10000 },
};

/* Far above any real figure, and low enough that the arithmetic here cannot overflow. */
#define LARGEST_FIGURE (INT64_C(1) << 44)

struct suggestion {
	struct launch_policy launch; /* the latest */
	size_t launches;
	struct place *places;
	size_t place_count;
	struct network_use network;
	struct {
		uint64_t most;
		size_t runs; /* that reported it */
	} use[ARRAY_LEN(headrooms)];
};

struct suggestion *suggest_new(void)
{
	return xcalloc(1, sizeof(struct suggestion));
}

void suggest_free(struct suggestion **suggestion)
{
	autofree struct suggestion *old = take(*suggestion);

	if (!old)
		return;
	for (size_t i = 0; i < old->place_count; i++) {
		grant_free(&old->places[i].granted);
		grant_free(&old->places[i].needed);
	}
	free(old->places);
	network_use_free(&old->network);
	launch_policy_free(&old->launch);
}

static struct place *find_place(struct suggestion *s, const char *target)
{
	for (size_t i = 0; i < s->place_count; i++)
		if (streq(s->places[i].granted.target, target))
			return &s->places[i];
	return NULL;
}

static int note_grant(struct suggestion *s, const struct grant *grant, struct error *err)
{
	if (grant->kind != GRANT_MOUNT)
		return network_use_grant(&s->network, grant, err);

	struct place *place = find_place(s, grant->target);
	if (!place) {
		if (s->place_count >= SUGGEST_MAX_TARGETS)
			return error_set(err, E2BIG, "more than the limit of %d mount targets",
					 SUGGEST_MAX_TARGETS);
		s->places = xreallocarray(s->places, s->place_count + 1, sizeof *s->places);
		place = &s->places[s->place_count++];
		*place = (struct place){ 0 };
	}
	grant_free(&place->granted);
	place->granted = grant_copy(grant);
	place->granted.expires_at_ms = 0;
	return 0;
}

static int on_launch(struct suggestion *s, json_object *host, struct error *err)
{
	struct launch_policy launch = { 0 };

	if (launch_policy_from_json(json_get(host, "policy"), NULL, &launch, err) < 0)
		return -err->code;
	launch_policy_free(&s->launch);
	s->launch = launch;
	s->launches++;
	for (size_t i = 0; i < launch.grant_count; i++)
		if (note_grant(s, &launch.grants[i], err) < 0)
			return -err->code;
	return 0;
}

/* What it was raised to, it may have needed. */
static int on_update(struct suggestion *s, json_object *host, struct error *err)
{
	struct ceilings changes = { 0 };

	if (ceilings_from_json(json_get(host, "ceilings"), &changes, err) < 0)
		return -err->code;
	for (const struct ceiling *ceiling = ceiling_table; ceiling->name; ceiling++) {
		uint64_t *amount = ceiling_slot(ceiling, &s->launch.ceilings);

		*amount = *amount ? MAX(*amount, ceiling_get(ceiling, &changes)) : 0;
	}
	return 0;
}

static int on_grant(struct suggestion *s, json_object *host, struct error *err)
{
	autogrant struct grant grant = { 0 };

	if (grant_from_json(json_get(host, "grant"), NULL, &grant, err) < 0)
		return -err->code;
	return note_grant(s, &grant, err);
}

static void note_use(struct place *place, bool write)
{
	bool same = place->needed.source && grant_matches(&place->needed, &place->granted);
	bool writable = (write && place->granted.writable) || (same && place->needed.writable);

	place->displaced |= place->needed.source && !same;
	grant_free(&place->needed);
	place->needed = grant_copy(&place->granted);
	place->needed.writable = writable;
}

static void on_mount(struct suggestion *s, const char *event, json_object *host)
{
	struct place *place = find_place(s, json_get_string(host, "target", ""));

	if (place && streq(event, "denied"))
		place->denied = true;
	else if (place && (streq(event, "read") || streq(event, "write")))
		note_use(place, streq(event, "write"));
}

static void on_exit_record(struct suggestion *s, json_object *host)
{
	int64_t duration_ms = json_get_int(host, "duration_ms", 0);

	for (size_t i = 0; i < ARRAY_LEN(headrooms); i++) {
		int64_t used = MIN(json_get_int(host, headrooms[i].figure, -1), LARGEST_FIGURE);

		if (used < 0 || (headrooms[i].per_second && duration_ms <= 0))
			continue;
		if (headrooms[i].per_second)
			used = used * 1000 / duration_ms;
		s->use[i].most = MAX(s->use[i].most, (uint64_t)used);
		s->use[i].runs++;
	}
}

int suggest_feed(struct suggestion *suggestion, json_object *record, struct error *err)
{
	const char *kind = json_get_string(record, "kind", "");
	const char *mount_event = after_prefix(kind, "mount.");
	json_object *host = json_get(record, "host");
	int result = 0;

	if (streq(kind, "launch"))
		result = on_launch(suggestion, host, err);
	else if (streq(kind, "grant"))
		result = on_grant(suggestion, host, err);
	else if (streq(kind, "update"))
		result = on_update(suggestion, host, err);
	else if (streq(kind, "exit"))
		on_exit_record(suggestion, host);
	else if (mount_event)
		on_mount(suggestion, mount_event, host);
	else
		result = network_use_record(&suggestion->network, kind, host, err);
	return result < 0 ? error_wrap(err, "cannot use a %s record", kind) : 0;
}

static void shrink_ceiling(const struct suggestion *s, size_t index, struct ceilings *ceilings,
			   char ***notes)
{
	const struct headroom *room = &headrooms[index];
	const struct ceiling *ceiling = ceiling_find(room->ceiling);
	uint64_t *amount = ceiling_slot(ceiling, ceilings);
	uint64_t wanted = MAX(s->use[index].most * room->percent / 100, room->least);
	struct error err;

	/* A run that is still going, or that left no figure, may have needed all that it had. */
	if (s->use[index].runs < s->launches) {
		strv_addf(notes, "%s is unchanged: not every run has reported its use",
			  ceiling->name);
		return;
	}
	wanted = roundup(wanted, room->step);
	wanted = *amount ? MIN(*amount, wanted) : wanted;
	/* A damaged record can give an amount that no policy may hold. */
	if (ceiling->quantity->parse(ceiling->quantity->format(wanted).text, &wanted, &err) < 0)
		strv_addf(notes, "%s is left out: %s", ceiling->name, err.message);
	else
		*amount = wanted;
}

static void add_mount(const struct place *place, struct launch_policy *policy, char ***notes)
{
	const char *target = place->granted.target;
	struct error err;

	if (place->denied)
		strv_addf(notes, "%s had an access denied, which stays denied", target);
	if (!place->needed.source) {
		strv_addf(notes, "%s was never used, and is left out", target);
		return;
	}
	if (launch_policy_add_grant(policy, &place->needed, &err) < 0) {
		strv_addf(notes, "%s was used, but is left out: %s", target, err.message);
		return;
	}
	if (place->granted.writable && !place->needed.writable)
		strv_addf(notes, "%s was never written, and is now read-only", target);
	if (place->displaced)
		strv_addf(notes, "%s had several sources in turn; only the last one used is kept",
			  target);
}

int suggest_finish(const struct suggestion *suggestion, json_object **out, struct error *err)
{
	if (suggestion->launches == 0) {
		error_set(err, ENOENT, "the audit log holds no launch of this sandbox");
		return error_hint(err, "see which sandboxes it holds with: sandboxctl audit show");
	}

	struct launch_policy without_grants = suggestion->launch;
	without_grants.grant_count = 0;
	autolaunch struct launch_policy policy = launch_policy_copy(&without_grants);
	autostrv char **notes = NULL;

	for (size_t i = 0; i < ARRAY_LEN(headrooms); i++)
		shrink_ceiling(suggestion, i, &policy.ceilings, &notes);
	for (size_t i = 0; i < suggestion->place_count; i++)
		add_mount(&suggestion->places[i], &policy, &notes);
	network_use_finish(&suggestion->network, &policy, &notes);

	*out = json_object_new_object();
	json_set(*out, "policy", launch_policy_to_json(&policy));
	json_set_strv(*out, "notes", notes);
	return 0;
}
