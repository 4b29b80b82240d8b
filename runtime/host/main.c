/* sandbox-host: tries a backend on this host, makes templates, and lists what a guest can reach. */
#include "common/job.h"
#include "common/spawn.h"
#include "runtime/host/verbs.h"

int main(int argc, char **argv)
{
	static const struct json_key trial[] = {
		{ "backend", JSON_STRING, true },
		{ "program", JSON_STRING, true },
		{ "emulated", JSON_BOOL },
		{ NULL },
	};
	static const struct json_key template[] = {
		{ "backend", JSON_STRING, true },
		{ "program", JSON_STRING, true },
		{ "emulated", JSON_BOOL },
		{ "kernel", JSON_STRING, true },
		{ "init", JSON_STRING, true },
		{ "memory", JSON_INT, true },
		{ "millicpus", JSON_INT, true },
		{ "cgroup", JSON_STRING, true },
		{ NULL },
	};
	/* The programs of the backends to list, or a sandbox as the API describes it. */
	static const struct json_key inventory[] = {
		{ "programs", JSON_STRING_MAP },
		{ "emulated", JSON_BOOL },
		{ "sandbox", JSON_OBJECT },
		{ NULL },
	};
	static const struct job_verb verbs[] = {
		{ "trial", trial, trial_run },
		{ "template", template, template_run },
		{ "inventory", inventory, inventory_run },
		{ NULL },
	};

	spawn_settle_in();
	return job_main(argc, argv, verbs);
}
