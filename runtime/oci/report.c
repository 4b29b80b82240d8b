/* state, list and ps. */
#include <sys/mman.h>

#include "common/spawn.h"
#include "common/strv.h"
#include "common/text.h"
#include "runtime/oci/commands.h"
#include "runtime/oci/resources.h"
#include "runtime/oci/stand_in.h"

#define PS_LIMIT (64 * MIB)

int command_state(struct invocation *call, struct error *err UNUSED)
{
	autojson json_object *state =
		container_describe(&call->container, container_status(&call->container));

	puts(json_pretty(state));
	return EXIT_SUCCESS;
}

/* 1 for JSON, and 0 for a table. */
static int wants_json(const struct options *options, struct error *err)
{
	const char *format = options_get(options, "format") ?: "table";

	if (streq(format, "json") || streq(format, "table"))
		return streq(format, "json");
	return error_set(err, EINVAL, "--format takes table or json, not \"%s\"", format);
}

static int compare_ids(const void *a, const void *b)
{
	return strcmp(json_get_string(*(json_object *const *)a, "id", ""),
		      json_get_string(*(json_object *const *)b, "id", ""));
}

static void print_table(json_object *states, bool quiet)
{
	int width = (int)strlen("ID");

	JSON_FOREACH(state, states)
		width = MAX(width, (int)strlen(json_get_string(state.value, "id", "")));
	if (!quiet)
		printf("%-*s  %-7s  %-8s  %-27s  BUNDLE\n", width, "ID", "PID", "STATUS",
		       "CREATED");
	JSON_FOREACH(state, states) {
		autofree char *bundle = text_escape(json_get_string(state.value, "bundle", ""));

		if (quiet)
			puts(json_get_string(state.value, "id", ""));
		else
			printf("%-*s  %-7d  %-8s  %-27s  %s\n", width,
			       json_get_string(state.value, "id", ""),
			       (int)json_get_int(state.value, "pid", 0),
			       json_get_string(state.value, "status", ""),
			       json_get_string(state.value, "created", ""), bundle);
	}
}

int command_list(struct invocation *call, struct error *err)
{
	autojson json_object *states = json_object_new_array();
	autodir DIR *listing = file_list(AT_FDCWD, call->root);
	int json = !listing && errno != ENOENT ? error_sys(err, "cannot list %s", call->root)
					       : wants_json(&call->own, err);

	if (json < 0)
		return json;
	/* An engine may keep another runtime's containers in the same folder. */
	for (const struct dirent *entry; listing && (entry = file_next(listing));) {
		autocontainer struct container container = { 0 };

		if (container_load(call->root, entry->d_name, &container, err) == 0)
			json_object_array_add(
				states,
				container_describe(&container, container_status(&container)));
	}
	json_object_array_sort(states, compare_ids);
	if (json && !options_has(&call->own, "quiet"))
		puts(json_text(states));
	else
		print_table(states, options_has(&call->own, "quiet"));
	return EXIT_SUCCESS;
}

/* The workload's own processes have no pid on the host. */
static char **find_stand_ins(const struct container *container)
{
	CLEANUP(cgroup_free) struct cgroup cgroup = container_cgroup(container);
	autostrv char **members = cgroup.version ? resources_members(&cgroup) : NULL;
	char **found = NULL;

	STRV_FOREACH(pid, members) {
		autofree char *path = xasprintf("/proc/%s/comm", *pid);
		autobuf struct buf name = { 0 };
		struct error err;

		if (file_read(AT_FDCWD, path, KIB, &name, &err) == 0 &&
		    streq(buf_text(&name), STAND_IN_NAME "\n"))
			strv_add(&found, *pid);
	}
	return found;
}

static char **split_words(const char *line)
{
	autofree char *copy = xstrdup(line);
	char **words = NULL;

	for (char *rest = copy, *word; (word = strsep(&rest, " \t"));)
		if (*word)
			strv_add(&words, word);
	return words;
}

static int print_own_lines(char *text, char *const *pids, struct error *err)
{
	const char *heading = strsep(&text, "\n");
	autostrv char **columns = split_words(heading);
	size_t column = 0;

	while (column < strv_length(columns) && !streq(columns[column], "PID"))
		column++;
	if (column == strv_length(columns))
		return error_set(err, EINVAL, "ps printed no PID column");
	puts(heading);
	for (const char *line; (line = strsep(&text, "\n"));) {
		autostrv char **words = split_words(line);

		if (column < strv_length(words) && strv_contains(pids, words[column]))
			puts(line);
	}
	return EXIT_SUCCESS;
}

static int print_with_ps(char *const *given, char *const *pids, struct error *err)
{
	autoclose int output = memfd_create("ps", MFD_CLOEXEC);
	autostrv char **args = NULL;
	autobuf struct buf text = { 0 };

	strv_add(&args, "/bin/ps");
	strv_extend(&args, given);
	if (!*given)
		strv_add(&args, "-ef");

	pid_t pid = spawn_program(args, (int[]){ -1, output, STDERR_FILENO }, 3, err);
	if (pid < 0)
		return pid;
	if (spawn_wait(pid) != 0 || lseek(output, 0, SEEK_SET) < 0 ||
	    file_read_fd(output, PS_LIMIT, &text) < 0)
		return error_set(err, EIO, "ps failed");
	return print_own_lines(buf_text(&text), pids, err);
}

int command_ps(struct invocation *call, struct error *err)
{
	autostrv char **pids = find_stand_ins(&call->container);
	autojson json_object *numbers = json_object_new_array();
	int json = wants_json(&call->own, err);

	if (json <= 0)
		return json ?: print_with_ps(call->own.args + 1, pids, err);
	STRV_FOREACH(pid, pids)
		json_object_array_add(numbers, json_object_new_int64(strtol(*pid, NULL, 10)));
	puts(json_text(numbers));
	return EXIT_SUCCESS;
}
