#include "runtime/shim/deadline.h"

#include <signal.h>

#include "runtime/shim/background.h"

/* How long the guest has to report the end, and the client to take the last of the output. */
#define PATIENCE_MS 5000

static void give_up(struct timer *timer)
{
	struct process *process = container_of(timer, struct process, deadline);
	const struct outcome outcome = outcome_imposed(CAUSE_TIMEOUT);

	background_note_end(process, &outcome);
	if (process->client) {
		json_object *message = message_new("exit");

		outcome_describe(&outcome, message);
		peer_send(process->client, message, NULL, 0);
		process->client->process = NULL;
	}
	process_lose_client(process);
}

static void on_deadline(struct timer *timer)
{
	struct process *process = container_of(timer, struct process, deadline);

	process->timed_out = true;
	loop_after(timer, PATIENCE_MS, give_up);
	if (process->state == PROCESS_WAITING)
		process_abandon(process, SIGKILL);
	else
		process_signal(process, (struct wire_signal){ SIGKILL, .to_all = 1 });
}

void deadline_set(struct process *process, uint64_t timeout_ms)
{
	if (timeout_ms > 0)
		loop_after(&process->deadline, timeout_ms, on_deadline);
}

/* One that exited while the kill was on its way has a status of its own. */
struct outcome deadline_judge(const struct process *process, struct outcome reported)
{
	return process->timed_out && reported.cause != CAUSE_EXIT ? outcome_imposed(CAUSE_TIMEOUT)
								  : reported;
}
