/* The shim's view of the processes in its guest: the main one, and those of `exec`. */
#pragma once

#include "common/link_fd.h"
#include "runtime/shim/outcome.h"
#include "runtime/shim/record.h"

#define PROCESS_MAX_EXECS 256

enum process_state {
	PROCESS_WAITING,
	PROCESS_CREATING,
	PROCESS_CREATED,
	PROCESS_RUNNING,
	PROCESS_ENDED
};

struct peer;

struct process {
	uint32_t id;
	enum process_state state;
	struct plan_process exec; /* unused in the main process, which the plan describes */
	bool takes_visitors;      /* see attach.h */
	struct outcome outcome;
	struct peer *client;
	struct record record;
	struct background *background; /* of an exec that is to have no client */
	struct timer deadline;
	bool timed_out;
	struct process_stream {
		struct link_fd end;
		struct process *process;
		int pipe; /* our end of the client's pipe, until the stream takes it over */
	} streams[3];
	LIST_ENTRY(process) entry;
};

struct process *process_find(uint32_t id);
struct process *process_main(void);
bool process_any_left(void);
/* "creating", "created", "running" or "paused". */
const char *process_main_status(void);
/* NULL until the guest has said how the main process ended. */
const struct outcome *process_main_outcome(void);

void process_add_main(bool await_client);
/* Asks the guest for the main process, if the guest is up and any client that it awaits has come.
 */
void process_create_main(void);
/* The client gets the process's streams and its exit. If the client goes, the process is killed. */
int process_attach_main(struct peer *client, struct error *err);
/* The request holds the "process", and may hold "timeout_ms", "detach", and whom it is "by". */
int process_exec(struct peer *client, json_object *request, struct error *err);
void process_lose_client(struct process *process);

int process_start(struct process *process, struct error *err);
/* False if the process is not there to be signalled. */
bool process_signal(struct process *process, struct wire_signal signal);
/* Ends an exec that was signalled while it waited for its record. */
void process_abandon(struct process *process, int signal);
void process_resize(struct process *process, struct wire_size size);

/* For checkpoints. Whether the main process runs, and nothing has begun to end the sandbox. */
bool process_main_runs(void);
uint32_t process_last_id(void);
/* Their guest is gone. Each client hears so once it has had the output that had come. */
void process_end_execs(struct outcome outcome);
/* A restored guest has its main process already, and has seen the ids up to `last`. */
void process_resume_main(uint32_t last);
/* A guest that was launched from a checkpoint has caught up. */
void process_note_resumed(void);

/* What the guest reports. */
void process_note_created(struct process *process, struct wire_created report);
void process_note_exited(struct process *process, struct wire_exited report);

/* The sandbox has ended: each client hears so once it has had all its output. */
void process_settle_all(void);
