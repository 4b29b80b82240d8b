#include "common/job.h"

#include <signal.h>
#include <sys/prctl.h>
#include <time.h>

#define REQUEST_LIMIT (16 * MIB)

static int emit(const char *key, json_object *value)
{
	autojson json_object *message = json_object_new_object();

	json_set(message, key, value);
	autofree char *line = xasprintf("%s\n", json_text(message));
	return file_write_all(STDOUT_FILENO, line, strlen(line));
}

void job_progress(const char *step, uint64_t bytes_done, uint64_t bytes_total)
{
	static int64_t last;
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	int64_t tenths = now.tv_sec * 10 + now.tv_nsec / 100000000;
	bool due = last && tenths != last;

	last = tenths;
	if (!due)
		return;

	json_object *progress = json_object_new_object();
	json_set_string(progress, "step", step);
	json_set_int(progress, "done", (int64_t)bytes_done);
	json_set_int(progress, "total", (int64_t)bytes_total);
	emit("progress", progress);
}

static int run(const char *name, const struct job_verb *verb, json_object *result,
	       struct error *err)
{
	autobuf struct buf text = { 0 };
	autojson json_object *request = NULL;

	while (verb->name && !streq(verb->name, name))
		verb++;
	if (!verb->name)
		return error_set(err, EINVAL, "%s is started by sandboxd, and has no verb \"%s\"",
				 program_invocation_short_name, name);
	if (file_read_fd(STDIN_FILENO, REQUEST_LIMIT, &text) < 0)
		return error_sys(err, "cannot read the request");
	if (json_parse(text.data, text.length, &request, err) < 0 ||
	    json_check_keys(request, verb->keys, JSON_REFUSE_UNKNOWN, err) < 0)
		return error_wrap(err, "request");
	return verb->run(request, result, err);
}

int job_main(int argc, char **argv, const struct job_verb *verbs)
{
	autojson json_object *result = json_object_new_object();
	struct error err;

	prctl(PR_SET_PDEATHSIG, SIGKILL);
	if (run(argc == 2 ? argv[1] : "", verbs, result, &err) < 0) {
		emit("error", json_from_error(&err));
		return EXIT_FAILURE;
	}
	return emit("result", take(result)) < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}
