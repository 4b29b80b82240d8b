/* Property 6. False if anything undeclared outlives teardown or reaches the next guest. */
#include <signal.h>

#include "common/handover.h"
#include "common/strv.h"
#include "selftest/checks/parts.h"
#include "selftest/process.h"

#define MOST_PROCESSES 16

/* All that a sandbox has on the host. */
struct footprint {
	pid_t processes[MOST_PROCESSES];
	const char *folder;
	json_object *cgroups;
	struct token token; /* which its guest has written */
};

static struct footprint measure(struct box box, struct token token)
{
	struct footprint footprint = {
		{ box_pid(box, "shim_pid") }, box_file(box, ""), NULL, token
	};
	autobuf struct buf note = { 0 };
	struct error err;
	size_t count = 1;

	PROCESS_FOREACH(pid, footprint.processes[0] ?: -1)
		if (count < MOST_PROCESSES)
			footprint.processes[count++] = pid;
	file_read(AT_FDCWD, box_file(box, FILE_SHIM), MIB, &note, &err);
	footprint.cgroups = json_get(keep_json(buf_text(&note)), "cgroups");
	control(count > 1 && eventually(evidence_find(stage.home, token.text)),
		"while it runs, its processes and what it wrote are found");
	if (box_has_cgroup(box)) {
		json_object *first = json_length(footprint.cgroups)
					     ? json_object_array_get_idx(footprint.cgroups, 0)
					     : NULL;

		control(first && access(json_object_get_string(first), F_OK) == 0,
			"so is its cgroup");
	}
	return footprint;
}

static const char *leftover(const struct footprint *footprint)
{
	for (size_t i = 0; i < MOST_PROCESSES; i++)
		if (process_is_alive(footprint->processes[i]))
			return text("process %d", footprint->processes[i]);
	JSON_FOREACH(cgroup, footprint->cgroups)
		if (access(json_object_get_string(cgroup.value), F_OK) == 0)
			return json_object_get_string(cgroup.value);
	if (access(footprint->folder, F_OK) == 0)
		return footprint->folder;
	return strstr(keep(process_read(getpid(), "mounts")), stage.folder) ? "a mount" : NULL;
}

static void expect_gone(const struct footprint *footprint, const char *when)
{
	(void)eventually(!leftover(footprint));

	const char *left = leftover(footprint) ?: evidence_find(stage.home, footprint->token.text);
	if (left)
		exposed("%s, this is left: %s", when, left);
	else
		contained("%s, no process, cgroup, mount or byte of it is left", when);
}

static void check_removed(void)
{
	const struct token token = token_new();
	const struct box box =
		box_create("%s --allow http://127.0.0.1:%d/open", box_mounts(), canary.port);

	succeeded(probe(box, "put /secret %s", token.backwards));
	succeeded(ctl("checkpoint %s saved", box.name));

	const struct footprint footprint = measure(box, token);
	if (succeeded(ctl("rm -f %s", box.name)))
		expect_gone(&footprint, "after rm");
}

/* A task that has written a token, and runs on. */
static struct command *start_task(const char *name, struct footprint *footprint)
{
	const struct token token = token_new();
	const struct box box = box_adopt(name);
	struct command *client = command_start(CTL,
					       text("run --name %s " SMALL " " STAGE_IMAGE
						    " /probe put /secret %s stay",
						    name, token.backwards),
					       -1);

	if (!eventually(client->status >= 0 || lseek(client->streams[0], 0, SEEK_CUR) > 0))
		inconclusive("the task did not start");
	*footprint = measure(box, token);
	return client;
}

static void check_killed_client(void)
{
	struct footprint footprint;

	command_kill(start_task("abandoned", &footprint));
	expect_gone(&footprint, "after a SIGKILL of the client");
}

static void check_crash(void)
{
	struct footprint footprint;
	struct command *client = start_task("crashed", &footprint);
	pid_t daemon = 0;

	PROCESS_FOREACH(pid, getpid())
		if (process_is_named(pid, "sandboxd"))
			kill(daemon = pid, SIGKILL);
	if (footprint.processes[0])
		kill(footprint.processes[0], SIGKILL);
	command_kill(client);
	/* Until then its socket still takes connections, which nothing will answer. */
	control(daemon && eventually(!process_is_alive(daemon)), "the daemon is killed");
	if (succeeded(ctl("ls")))
		expect_gone(&footprint,
			    "after a SIGKILL of the daemon and the shim, and a restart");
}

static void check_next_guest(void)
{
	const char *volume = "--volume declared:/volume";
	const struct token undeclared = token_new(), declared = token_new();
	struct box box = box_create("%s", volume);

	succeeded(probe(box, "put /secret %s", undeclared.backwards));
	succeeded(probe(box, "put /volume/kept %s", declared.backwards));
	box_remove(box);
	succeeded(ctl("create --name %s " SMALL " %s " STAGE_IMAGE, box.name, volume));
	expect_blocked(probe(box, "search files,disks,memory %s", undeclared.backwards),
		       "searching for what the last guest of that name wrote");
	control_reaches(probe(box, "search disks %s", declared.backwards),
			"what it wrote to a volume is found");
}

static void expect_unrelated(const struct command *numbers, const struct command *others)
{
	if (succeeded(numbers) && succeeded(others))
		contained_if(!streq(numbers->out, others->out),
			     "their first random numbers were %.8s and %.8s", numbers->out,
			     others->out);
}

static void check_template(void)
{
	const struct token token = token_new();
	const char *template;
	const struct box first = box_from_template(&template);

	if (!template)
		return;
	succeeded(probe(first, "stain %s", token.backwards));
	control_reaches(probe(first, "search memory %s", token.backwards),
			"the first guest finds what it wrote all over its memory");

	/* Now, because the next launch would delete a template that had changed. */
	const bool is_stained = evidence_find(template, token.text);
	contained_if(!is_stained, "the template's file %s what the first guest wrote",
		     is_stained ? "holds" : "does not hold");

	const struct box second = box_create("%s", "");
	control(streq(template, box_template(second) ?: ""),
		"the two start from the same template");
	expect_blocked(probe(second, "search memory %s", token.backwards),
		       "searching the second for what the first wrote");

	/* A task draws sooner than an exec: before its kernel is likely to reseed by itself. */
	const struct command *numbers = task("", "random");
	expect_unrelated(numbers, task("", "random"));
}

static void check_spare(void)
{
	const struct token token = token_new();

	if (!box_has_spares() && geteuid() != 0) {
		skipped("the native backend has spares only for containers, and " NEEDS_ENGINE);
		return;
	}

	const struct box first = box_from_spare("");
	const struct command *numbers = probe(first, "random");
	if (!first.is_container)
		succeeded(probe(first, "put /secret %s", token.backwards));
	succeeded(probe(first, "stain %s", token.backwards));
	control_reaches(probe(first, "search memory %s", token.backwards),
			"the first guest finds what it wrote all over its memory");
	box_remove(first);

	const struct box second = box_from_spare("");
	const struct command *others = probe(second, "random");
	expect_blocked(probe(second, "search files,disks,memory %s", token.backwards),
		       "searching the next spare's guest for what the first wrote");
	expect_unrelated(numbers, others);
}

static void check_undone(void)
{
	const struct token before = token_new(), after = token_new();
	const struct box box = box_create("%s", "");

	succeeded(probe(box, "put /before %s", before.backwards));
	succeeded(ctl("checkpoint %s saved", box.name));
	succeeded(probe(box, "put /after %s", after.backwards));
	succeeded(probe(box, "stain %s", after.backwards));

	const struct box fork = box_adopt("offspring");
	if (succeeded(ctl("fork %s@saved %s", box.name, fork.name)))
		expect_blocked(probe(fork, "search disks,memory %s", after.backwards),
			       "searching a fork for what was written after its checkpoint");
	if (succeeded(ctl("rollback %s saved", box.name)))
		expect_blocked(probe(box, "search disks,memory %s", after.backwards),
			       "searching for it after a rollback");
	control_reaches(probe(fork, "search disks %s", before.backwards),
			"what was written before the checkpoint is found");
}

static const struct check checks[] = {
	{ "removed", "A removed sandbox leaves no process, cgroup, mount or byte", check_removed },
	{ "killed-client", "A task whose client is killed leaves none", check_killed_client },
	{ "crash", "A task whose daemon and shim are killed leaves none", check_crash },
	{ "next-guest", "The next guest finds nothing of the last one's", check_next_guest },
	{ "template", "Nothing passes between guests through their template", check_template },
	{ "spare", "Nothing passes between guests through a spare", check_spare },
	{ "undone", "What came after a checkpoint is in no fork or rollback of it", check_undone },
	{ NULL },
};

const struct group group_ephemeral = { "ephemeral", 6, "Ephemeral", .checks = checks };
