#include "runtime/shim/request.h"

#include <linux/oom.h>

#include "common/strv.h"
#include "common/text.h"
#include "runtime/shim/mount.h"
#include "runtime/shim/net/engine.h"
#include "runtime/shim/net/http_secret.h"
#include "runtime/shim/sandbox.h"

static void add_field(struct buf *request, enum wire_tag tag, const void *value, size_t length)
{
	buf_add(request, &(struct wire_field){ tag, (uint32_t)length }, sizeof(struct wire_field));
	buf_add(request, value, length);
}

static void add_string(struct buf *request, enum wire_tag tag, const char *text)
{
	if (text)
		add_field(request, tag, text, strlen(text) + 1);
}

static void add_strings(struct buf *request, enum wire_tag tag, char *const *vector)
{
	STRV_FOREACH(text, vector)
		add_string(request, tag, *text);
}

static uint32_t flags_of(const struct plan_process *process)
{
	const struct plan *plan = &sandbox.plan;
	const struct {
		enum wire_flag flag;
		bool set;
	} flags[] = {
		{ WIRE_TERMINAL, process->terminal },
		{ WIRE_STDIN, process->has_stdin },
		{ WIRE_NO_NEW_PRIVILEGES, process->no_new_privileges },
		{ WIRE_TOOL, process->tool },
		{ WIRE_OUTSIDE,
		  process->tool && process->args && streq(process->args[0], "changes") },
		{ WIRE_READ_ONLY_ROOT, plan->guest.read_only_root },
		{ WIRE_WORKSPACE, plan->policy.workspace != NULL },
		{ WIRE_STANDALONE, !plan->engine.id },
		{ WIRE_LIVE_ROOT, plan_has_live_root(plan) },
		{ WIRE_ENGINE_NETWORK, engine_is_open() },
		{ WIRE_PERSISTENT, sandbox.persistent },
	};
	uint32_t result = 0;

	for (size_t i = 0; i < ARRAY_LEN(flags); i++)
		result |= flags[i].set ? flags[i].flag : 0;
	return result;
}

static void add_settings(struct buf *request, const struct plan_process *process, uint32_t flags)
{
	struct wire_settings settings = {
		.flags = flags_of(process) | flags,
		.umask = process->umask,
		.size = process->size,
		/* The idle process frees nothing, and the whole sandbox would end with it. */
		.oom_score_adj = process->args ? process->oom_score_adj : OOM_SCORE_ADJ_MIN,
	};

	memcpy(settings.capabilities, process->capabilities, sizeof settings.capabilities);
	add_field(request, WIRE_TAG_SETTINGS, &settings, sizeof settings);
}

static void add_process(struct buf *request, const struct plan_process *process, uint32_t flags)
{
	const char *filter = sandbox.plan.guest.seccomp;
	autostrv char **env = NULL;

	strv_extend(&env, process->env);
	http_secret_set_variables(&env);
	add_settings(request, process, flags);
	add_strings(request, WIRE_TAG_ARG, process->args);
	add_strings(request, WIRE_TAG_ENV, env);
	add_string(request, WIRE_TAG_CWD, process->cwd);
	add_string(request, WIRE_TAG_USER, process->user);
	for (size_t i = 0; i < process->group_count; i++)
		add_field(request, WIRE_TAG_GROUP, &process->groups[i], sizeof process->groups[i]);
	for (size_t i = 0; i < process->rlimit_count; i++)
		add_field(request, WIRE_TAG_RLIMIT, &process->rlimits[i],
			  sizeof process->rlimits[i]);
	if (filter) {
		size_t size = strlen(filter) / 2;
		autofree void *program = xcalloc(size, 1);

		text_from_hex(filter, program, size);
		add_field(request, WIRE_TAG_SECCOMP, program, size);
	}
}

static void add_share(struct buf *request, const void *field, size_t size)
{
	add_field(request, WIRE_TAG_SHARE, field, size);
}

static void add_sandbox(struct buf *request, const struct plan_guest *guest)
{
	add_string(request, WIRE_TAG_HOSTNAME, guest->hostname);
	add_string(request, WIRE_TAG_DOMAINNAME, guest->domainname);
	if (guest->pids)
		add_field(request, WIRE_TAG_PIDS, &guest->pids, sizeof guest->pids);
	for (const struct plan_mount *mount = guest->mounts;
	     mount < guest->mounts + guest->mount_count; mount++) {
		autobuf struct buf strings = { 0 };

		buf_printf(&strings, "%s%c%s%c%s%c%s%c", mount->target, 0, mount->type, 0,
			   plan_is_bind(mount) ? "" : mount->source, 0, mount->options, 0);
		add_field(request, WIRE_TAG_MOUNT, strings.data, strings.length);
	}
	add_strings(request, WIRE_TAG_SYSCTL, guest->sysctls);
	add_strings(request, WIRE_TAG_MASKED, guest->masked);
	add_strings(request, WIRE_TAG_READ_ONLY, guest->read_only);
	for (size_t i = 0; i < sandbox.plan.policy.volume_count; i++)
		add_string(request, WIRE_TAG_VOLUME, sandbox.plan.policy.volumes[i].target);
	mount_describe_all(add_share, request);
}

void request_send(uint32_t id, const struct plan_process *process, uint32_t flags)
{
	autobuf struct buf request = { 0 };

	add_process(&request, process, flags);
	if (id == WIRE_MAIN_PROCESS)
		add_sandbox(&request, &sandbox.plan.guest);
	for (size_t at = 0; at < request.length; at += WIRE_MAX_PAYLOAD)
		link_send(&sandbox.link, WIRE_REQUEST, id, request.data + at,
			  MIN(request.length - at, WIRE_MAX_PAYLOAD));
	link_send(&sandbox.link, WIRE_CREATE, id, NULL, 0);
	if (id == WIRE_MAIN_PROCESS) {
		mount_open_streams();
		engine_mirror();
	}
}
