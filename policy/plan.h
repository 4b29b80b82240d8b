/*
 * The launch plan: all that a sandbox is, typed and validated. An API request and an OCI bundle
 * both become one, and nothing below it reads a flag or an annotation.
 */
#pragma once

#include "common/wire.h"
#include "policy/launch.h"
#include "policy/node_engines.h"

#define PLAN_ID_LENGTH 16
#define PLAN_MAX_NAME 64
#define PLAN_MAX_VCPUS 64

struct plan_process {
	char **args; /* none: the sandbox idles until it is stopped */
	char **env;
	char *cwd;
	char *user; /* "user" or "user:group", looked up in the guest */
	uint32_t *groups;
	size_t group_count;
	struct wire_rlimit *rlimits;
	size_t rlimit_count;
	uint64_t capabilities[WIRE_CAPABILITY_SETS]; /* inside the guest */
	uint32_t umask;
	int oom_score_adj;
	struct wire_size size;
	bool tool; /* the command is one of the file tools in the guest's init */
	bool terminal, has_stdin, no_new_privileges;
};

/*
 * A filesystem or a "device" that exists only inside the guest; or under an engine a "bind", whose
 * source is a resolved path on the host.
 */
struct plan_mount {
	char *target, *type, *source, *options;
};

struct plan_guest {
	char *hostname, *domainname;
	uint32_t pids; /* the most processes; zero for any number */
	struct plan_mount *mounts;
	size_t mount_count;
	char **sysctls; /* "name=value" */
	char **masked, **read_only;
	bool read_only_root;
	char *seccomp; /* a classic BPF program, in hexadecimal */
};

/* Set when a container engine asks. It starts the process itself, and supplies the root. */
struct plan_engine {
	char *id;
	char *root;   /* a resolved folder */
	char *cgroup; /* optional; the engine's runtime removes it */
	struct engine_terms terms;
	bool in_pod; /* whose own limit, which includes an overhead for us, holds it too */
};

struct plan {
	char *name;
	char **labels; /* "name=value" */
	char *image;
	struct plan_engine engine;
	char *reads; /* instead of either: the id of a stopped sandbox, whose workspace it exports
		      */
	bool skip_entrypoint; /* the command replaces the image's Entrypoint, not only its Cmd */
	bool sealed;          /* refuses exec */
	bool keep;            /* stays, as stopped, when its main process ends */
	struct launch_policy policy;
	struct plan_process process;
	struct plan_guest guest;
};

/* Refuses what is malformed or over a limit. The caller frees the result either way. */
int plan_from_json(json_object *object, struct plan *plan, struct error *err);
json_object *plan_to_json(const struct plan *plan);
void plan_free(struct plan *plan);

int plan_process_from_json(json_object *object, struct plan_process *process, struct error *err);
json_object *plan_process_to_json(const struct plan_process *process);
/* For the record: the command, and the names of its variables without their values. */
json_object *plan_process_summary(const struct plan_process *process);
void plan_process_free(struct plan_process *process);

/* For the names of sandboxes, which go into paths, URLs and host names. */
int plan_check_name(const char *name, struct error *err);
int plan_check_cgroup(const char *path, struct error *err);

/* Fills in what an API request leaves to the image's config and to custom. */
int plan_complete(struct plan *plan, json_object *image_config, struct error *err);
/* Fills in what an exec leaves to the main process. */
int plan_complete_exec(const struct plan *plan, struct plan_process *process, struct error *err);

bool plan_has_live_root(const struct plan *plan);
/* For the record: its terms, and the "mounts" that it supplies. NULL if there is no engine. */
json_object *plan_engine_summary(const struct plan *plan);
bool plan_is_bind(const struct plan_mount *mount);
bool plan_is_writable_bind(const struct plan_mount *mount);
/* The mounts that the engine supplies, a live root among them, for the caller to free. */
struct launch_policy plan_engine_mounts(const struct plan *plan);

/* Whether its scratch disk may outlive its guest. */
bool plan_is_persistent(const struct plan *plan);

/* The plan less what differs between launches of the same thing, for the spec digest. */
json_object *plan_to_spec(const struct plan *plan);

struct plan_size {
	uint64_t guest_memory;
	unsigned vcpus;
};

/* In a pod, raises too small a memory ceiling to the least that boots. Says whether it did. */
bool plan_fit_in_pod(const struct plan *plan, struct ceilings *ceilings, bool emulated);
/* The machine that fits within the ceilings, together with its VMM. */
int plan_size_machine(const struct ceilings *ceilings, bool emulated, struct plan_size *size,
		      struct error *err);
