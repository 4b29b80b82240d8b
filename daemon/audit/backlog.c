#include "daemon/audit/backlog.h"

#include <signal.h>

#include "common/spool.h"
#include "common/units.h"
#include "daemon/audit/audit.h"
#include "daemon/daemon.h"

/* How many are in memory at once. */
#define PORTION 8192
/* Of records that neither the log nor the spool could take. */
#define MAX_STRANDED 8192

static size_t queued;
static bool wanted;           /* the spool may hold more than is queued */
static json_object *stranded; /* an array */

static void on_tried(void *context, const struct error *err)
{
	autofree char *name = context;

	if (!err)
		unlinkat(sandboxd.spool, name, 0);
	wanted |= err != NULL;
	if (--queued == 0 && wanted && !err)
		backlog_drain();
}

/* A draft is named FILE.PID.new. If its writer has died, it may yet be whole. */
static bool is_abandoned_draft(const char *name)
{
	const char *rest = after_prefix(strstr(name, ".json.") ?: "", ".json.");
	char *end = NULL;
	long writer = rest ? strtol(rest, &end, 10) : 0;

	return writer > 0 && streq(end, ".new") && kill((pid_t)writer, 0) < 0;
}

static int is_spooled(const struct dirent *entry)
{
	return streq(strrchr(entry->d_name, '.') ?: "", ".json") ||
	       is_abandoned_draft(entry->d_name);
}

static void queue_file(const char *name)
{
	autojson json_object *stored = NULL;
	struct error err;
	int result = json_load_versioned(sandboxd.spool, name, CHAIN_MAX_LINE, SPOOL_VERSION,
					 &stored, &err);
	json_object *entry = json_get(stored, "entry");

	if (result == -EINVAL && is_abandoned_draft(name))
		unlinkat(sandboxd.spool, name, 0);
	else if (result < 0)
		error_print(&err);
	if (!json_get(entry, "kind"))
		return;
	if (!json_get(entry, "happened"))
		json_copy(entry, stored, "happened");
	queued++;
	audit_try(json_object_get(entry), on_tried, xstrdup(name));
}

void backlog_drain(void)
{
	autofree struct dirent **names = NULL;

	/* Reading the folder now would find those again. */
	wanted = queued > 0;
	if (wanted)
		return;

	int count = scandirat(sandboxd.spool, ".", &names, is_spooled, alphasort);
	for (int i = 0; i < count; i++) {
		autofree struct dirent *name = names[i];

		if (queued < PORTION)
			queue_file(name->d_name);
		else
			wanted = true;
	}
}

void backlog_keep(const char *text, const struct error *why)
{
	autojson json_object *entry = NULL;
	struct error err = *why;

	wanted = true;
	if (why->code != E2BIG && json_parse(text, strlen(text), &entry, &err) == 0 &&
	    spool_add(sandboxd.spool, entry, &err) == 0)
		return;
	if (!entry || json_length(stranded) == MAX_STRANDED) {
		error_wrap(&err, "the record %.500s is lost", text);
		error_print(&err);
		return;
	}
	if (!json_get(entry, "happened"))
		json_set_string(entry, "happened", units_now().text);
	stranded = stranded ?: json_object_new_array();
	json_object_array_add(stranded, json_object_get(entry));
}

void backlog_note_success(void)
{
	autojson json_object *entries = take(stranded);
	autojson json_object *left = entries ? json_object_new_array() : NULL;
	struct error err;

	/* Through the spool, so that each takes its place among those that went there. */
	JSON_FOREACH(entry, entries) {
		if (spool_add(sandboxd.spool, entry.value, &err) == 0)
			wanted = true;
		else
			json_object_array_add(left, json_object_get(entry.value));
	}
	if (wanted)
		backlog_drain();
	JSON_FOREACH(entry, left)
		audit_after(json_object_get(entry.value), NULL, NULL);
}
