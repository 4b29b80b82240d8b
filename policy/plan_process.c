#include <linux/oom.h>
#include <sys/resource.h>

#include "common/strv.h"
#include "common/text.h"
#include "policy/plan.h"

/* Linux's own limits on one string, and on all of them with the default stack. */
#define MAX_STRING (128 * KIB)
#define MAX_STRINGS (2 * MIB)
#define MAX_ITEMS 65536
#define MAX_GROUPS 65536
/* Bytes of the command, and again of the variables' names, that a record holds. */
#define SUMMARY_LIMIT (32 * KIB)

static int check_strings(const struct plan_process *process, struct error *err)
{
	char *const *vectors[] = { process->args, process->env };
	size_t total = 0;

	for (size_t i = 0; i < ARRAY_LEN(vectors); i++) {
		STRV_FOREACH(text, vectors[i]) {
			total += strlen(*text) + 1 + sizeof *text;
			if (strlen(*text) >= MAX_STRING)
				return error_set(
					err, E2BIG,
					"\"%.20s...\" is over Linux's limit of 128 KiB for "
					"one argument or variable",
					*text);
		}
	}
	if (total > MAX_STRINGS)
		return error_set(err, E2BIG,
				 "the arguments and environment are over the limit of 2 MiB");
	STRV_FOREACH(entry, process->env)
		if (**entry == '=' || !strchr(*entry, '='))
			return error_set(err, EINVAL, "the variable \"%.40s\" is not NAME=value",
					 *entry);
	if (process->args && !*process->args[0])
		return error_set(err, EINVAL, "the command is empty");
	if (process->cwd && (process->cwd[0] != '/' || strlen(process->cwd) >= PATH_MAX))
		return error_set(err, EINVAL,
				 "the working folder \"%.80s\" must be an absolute path",
				 process->cwd);

	const char *user = process->user, *colon = user ? strchr(user, ':') : NULL;
	if (user && (!*user || colon == user || (colon && !colon[1]) || strlen(user) > 512))
		return error_set(err, EINVAL, "the user \"%.80s\" must be USER or USER:GROUP",
				 user);
	return 0;
}

static int read_groups(json_object *groups, struct plan_process *process, struct error *err)
{
	if (json_length(groups) > MAX_GROUPS)
		return error_set(err, E2BIG, "there are more groups than the limit of %d",
				 MAX_GROUPS);
	process->groups = xcalloc(json_length(groups), sizeof *process->groups);
	JSON_FOREACH(group, groups) {
		int64_t id = json_object_get_int64(group.value);

		if (id < 0 || id >= UINT32_MAX)
			return error_set(err, EINVAL, "%lld is not a group id", (long long)id);
		process->groups[process->group_count++] = (uint32_t)id;
	}
	return 0;
}

static int read_rlimits(json_object *rlimits, struct plan_process *process, struct error *err)
{
	static const struct json_key keys[] = {
		{ "resource", JSON_INT, true },
		{ "soft", JSON_INT, true },
		{ "hard", JSON_INT, true },
		{ NULL },
	};

	process->rlimits = xcalloc(json_length(rlimits), sizeof *process->rlimits);
	JSON_FOREACH(entry, rlimits) {
		if (json_check_keys(entry.value, keys, JSON_REFUSE_UNKNOWN, err) < 0)
			return error_wrap(err, "rlimits");

		struct wire_rlimit limit = {
			json_get_int(entry.value, "resource", 0),
			json_object_get_uint64(json_get(entry.value, "soft")),
			json_object_get_uint64(json_get(entry.value, "hard")),
		};
		if (limit.resource >= RLIMIT_NLIMITS || process->rlimit_count == RLIMIT_NLIMITS)
			return error_set(err, EINVAL, "rlimits: an unknown or repeated resource");
		if (limit.soft > limit.hard)
			return error_set(err, EINVAL,
					 "rlimits: a soft limit is above its hard limit");
		process->rlimits[process->rlimit_count++] = limit;
	}
	return 0;
}

static int read_capabilities(json_object *sets, struct plan_process *process, struct error *err)
{
	/* The guest's kernel is no boundary, so by default root is all-powerful there. */
	process->capabilities[WIRE_BOUNDING] = INT64_MAX;
	process->capabilities[WIRE_EFFECTIVE] = process->capabilities[WIRE_PERMITTED] = INT64_MAX;
	if (sets && json_length(sets) != WIRE_CAPABILITY_SETS)
		return error_set(err, EINVAL, "\"capabilities\" must hold %d masks",
				 WIRE_CAPABILITY_SETS);
	JSON_FOREACH(set, sets)
		process->capabilities[set.next - 1] = json_object_get_int64(set.value);
	return 0;
}

int plan_process_from_json(json_object *object, struct plan_process *process, struct error *err)
{
	static const struct json_key keys[] = {
		{ "args", JSON_STRINGS },      { "env", JSON_STRINGS },
		{ "cwd", JSON_STRING },        { "user", JSON_STRING },
		{ "groups", JSON_INTS },       { "rlimits", JSON_OBJECTS },
		{ "capabilities", JSON_INTS }, { "umask", JSON_INT },
		{ "oom_score_adj", JSON_INT }, { "rows", JSON_INT },
		{ "columns", JSON_INT },       { "terminal", JSON_BOOL },
		{ "stdin", JSON_BOOL },        { "no_new_privileges", JSON_BOOL },
		{ "tool", JSON_BOOL },         { NULL },
	};

	if (json_check_keys(object, keys, JSON_REFUSE_UNKNOWN, err) < 0)
		return error_wrap(err, "process");
	if (json_length(json_get(object, "args")) > MAX_ITEMS ||
	    json_length(json_get(object, "env")) > MAX_ITEMS / 8)
		return error_set(err, E2BIG, "the limits are %d arguments and %d variables",
				 MAX_ITEMS, MAX_ITEMS / 8);

	uint64_t umask = json_get_int(object, "umask", 022);
	uint64_t rows = json_get_int(object, "rows", 0),
		 columns = json_get_int(object, "columns", 0);
	if (umask > 0777 || rows > UINT16_MAX || columns > UINT16_MAX)
		return error_set(err, EINVAL,
				 "process: \"umask\", \"rows\" or \"columns\" is out of range");

	int64_t oom_score_adj = json_get_int(object, "oom_score_adj", 0);
	if (oom_score_adj < OOM_SCORE_ADJ_MIN || oom_score_adj > OOM_SCORE_ADJ_MAX)
		return error_set(err, EINVAL, "process: the OOM score must be from -1000 to 1000");

	*process = (struct plan_process){
		.oom_score_adj = (int)oom_score_adj,
		.args = json_get_strv(object, "args"),
		.env = json_get_strv(object, "env"),
		.cwd = xstrdup(json_get_string(object, "cwd", NULL)),
		.user = xstrdup(json_get_string(object, "user", NULL)),
		.umask = umask,
		.size = { rows, columns },
		.tool = json_get_bool(object, "tool"),
		.terminal = json_get_bool(object, "terminal"),
		.has_stdin = json_get_bool(object, "stdin"),
		.no_new_privileges = json_get_bool(object, "no_new_privileges"),
	};
	if (check_strings(process, err) < 0 ||
	    read_groups(json_get(object, "groups"), process, err) < 0 ||
	    read_rlimits(json_get(object, "rlimits"), process, err) < 0)
		return -err->code;
	return read_capabilities(json_get(object, "capabilities"), process, err);
}

json_object *plan_process_to_json(const struct plan_process *process)
{
	json_object *object = json_object_new_object();

	json_set_strv(object, "args", process->args);
	json_set_strv(object, "env", process->env);
	json_set_string(object, "cwd", process->cwd);
	json_set_string(object, "user", process->user);

	json_object *groups = json_set_array(object, "groups");
	for (size_t i = 0; i < process->group_count; i++)
		json_object_array_add(groups, json_object_new_int64(process->groups[i]));

	json_object *rlimits = json_set_array(object, "rlimits");
	for (size_t i = 0; i < process->rlimit_count; i++) {
		json_object *entry = json_object_new_object();

		json_set_int(entry, "resource", (int64_t)process->rlimits[i].resource);
		json_set(entry, "soft", json_object_new_uint64(process->rlimits[i].soft));
		json_set(entry, "hard", json_object_new_uint64(process->rlimits[i].hard));
		json_object_array_add(rlimits, entry);
	}

	json_object *sets = json_set_array(object, "capabilities");
	for (size_t i = 0; i < WIRE_CAPABILITY_SETS; i++)
		json_object_array_add(sets,
				      json_object_new_int64((int64_t)process->capabilities[i]));

	json_set_int(object, "umask", process->umask);
	if (process->oom_score_adj)
		json_set_int(object, "oom_score_adj", process->oom_score_adj);
	json_set_int(object, "rows", process->size.rows);
	json_set_int(object, "columns", process->size.columns);
	json_set_bool(object, "tool", process->tool);
	json_set_bool(object, "terminal", process->terminal);
	json_set_bool(object, "stdin", process->has_stdin);
	json_set_bool(object, "no_new_privileges", process->no_new_privileges);
	return object;
}

/* Lists each string up to the first of `stop`. Returns false if some had to be cut. */
static bool summarise(json_object *list, char *const *strings, const char *stop)
{
	size_t room = SUMMARY_LIMIT;

	STRV_FOREACH(text, strings) {
		size_t length = strcspn(*text, stop);
		autofree char *part = xstrndup(*text, MIN(length, room));
		autofree char *clean = text_to_utf8(part);

		json_object_array_add(list, json_object_new_string(clean));
		if (length >= room)
			return false;
		room -= length + 1;
	}
	return true;
}

json_object *plan_process_summary(const struct plan_process *process)
{
	json_object *object = json_object_new_object();
	autofree char *user = text_to_utf8(process->user ?: "0");
	bool whole = summarise(json_set_array(object, "command"), process->args, "");

	whole &= summarise(json_set_array(object, "variables"), process->env, "=");
	if (!whole)
		json_set_bool(object, "cut", true);
	if (process->tool)
		json_set_bool(object, "tool", true);
	json_set_string(object, "user", user);
	return object;
}

void plan_process_free(struct plan_process *process)
{
	strv_free(&process->args);
	strv_free(&process->env);
	free(process->cwd);
	free(process->user);
	free(process->groups);
	free(process->rlimits);
	*process = (struct plan_process){ 0 };
}
