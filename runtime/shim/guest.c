#include "runtime/shim/guest.h"

#include <sys/random.h>
#include <time.h>

#include "common/timings.h"
#include "runtime/shim/checkpoint/resume.h"
#include "runtime/shim/limits/governor.h"
#include "runtime/shim/mount.h"
#include "runtime/shim/net/flow.h"
#include "runtime/shim/net/listen.h"
#include "runtime/shim/net/net.h"
#include "runtime/shim/process.h"
#include "runtime/shim/sandbox.h"
#include "runtime/shim/spare.h"
#include "runtime/shim/vmm.h"

union body {
	uint32_t version, error;
	struct wire_created created;
	struct wire_exited exited;
	struct wire_flow flow;
	struct wire_listener listener;
};

struct wire_sync guest_make_sync(void)
{
	struct wire_sync sync;
	struct timespec now;

	if (getrandom(&sync, sizeof sync, 0) != sizeof sync)
		abort();
	clock_gettime(CLOCK_REALTIME, &now);
	sync.seconds = now.tv_sec;
	sync.nanoseconds = now.tv_nsec;
	return sync;
}

static struct wire_sync send_sync(void)
{
	const struct wire_sync sync = guest_make_sync();

	link_send(&sandbox.link, WIRE_SYNC, 0, &sync, sizeof sync);
	return sync;
}

void guest_set_clock(void)
{
	send_sync();
}

void guest_begin_epoch(uint16_t last)
{
	sandbox.link.epoch = last % UINT16_MAX + 1;

	const struct wire_sync sync = send_sync();
	link_await_mark(&sandbox.link, sync.mark);
	link_resynchronise(&sandbox.link);
}

void guest_welcome(void)
{
	sandbox.phase = PHASE_UP;
	sandbox.link.epoch++;
	send_sync();
	net_note_guest_up();
	process_create_main();
}

static void on_synced(uint32_t id UNUSED, const union body *body UNUSED)
{
	resume_note_synced();
}

static void on_hello(uint32_t id UNUSED, const union body *body)
{
	timings_mark(&sandbox.timings, TIMING_BOOT);
	if (body->version == WIRE_VERSION)
		guest_welcome();
	else
		link_close(&sandbox.link, "a greeting of another version");
}

static void on_created(uint32_t id, const union body *body)
{
	struct error err;

	if (id == WIRE_MAIN_PROCESS) {
		/* No workload runs in a VMM that its sandbox's ceilings do not hold. */
		if (spare_settle(&err) < 0) {
			sandbox_stop(outcome_failure(&err));
			return;
		}
		if (spare_memory() > 0)
			governor_adjust_memory();
		timings_mark(&sandbox.timings, TIMING_GUEST);
	}
	process_note_created(process_find(id), body->created);
}

static void on_exited(uint32_t id, const union body *body)
{
	if (id == WIRE_MAIN_PROCESS)
		timings_mark(&sandbox.timings, TIMING_TASK);
	process_note_exited(process_find(id), body->exited);
}

static void on_mounted(uint32_t id, const union body *body)
{
	mount_note_attached(id, body->error);
	resume_note_progress();
}

static void on_flow_out(uint32_t id, const union body *body)
{
	flow_note_request(id, &body->flow);
}

static void on_flow_opened(uint32_t id, const union body *body UNUSED)
{
	flow_note_opened(id);
}

static void on_flow_reset(uint32_t id, const union body *body UNUSED)
{
	flow_note_reset(id);
}

static void on_listen(uint32_t id, const union body *body)
{
	listen_note_opened(id, &body->listener);
}

static void on_unlisten(uint32_t id, const union body *body UNUSED)
{
	listen_note_closed(id);
}

static const struct {
	enum phase phase;
	unsigned states; /* of the process that it names; 0 if it names none */
	void (*handle)(uint32_t id, const union body *body);
} accepted[WIRE_TYPE_COUNT] = {
	[WIRE_HELLO] = { PHASE_BOOTING, 0, on_hello },
	[WIRE_SYNCED] = { PHASE_UP, 0, on_synced },
	[WIRE_CREATED] = { PHASE_UP, 1U << PROCESS_CREATING, on_created },
	[WIRE_EXITED] = { PHASE_UP, 1U << PROCESS_CREATED | 1U << PROCESS_RUNNING, on_exited },
	[WIRE_MOUNTED] = { PHASE_UP, 0, on_mounted },
	[WIRE_FLOW_OUT] = { PHASE_UP, 0, on_flow_out },
	[WIRE_FLOW_OPENED] = { PHASE_UP, 0, on_flow_opened },
	[WIRE_FLOW_RESET] = { PHASE_UP, 0, on_flow_reset },
	[WIRE_LISTEN] = { PHASE_UP, 0, on_listen },
	[WIRE_UNLISTEN] = { PHASE_UP, 0, on_unlisten },
};

static void on_message(struct link *link, struct wire_header header, const void *bytes)
{
	const struct process *process = process_find(header.id);
	unsigned states = accepted[header.type].states;
	union body body;

	if (sandbox.phase >= PHASE_STOPPING)
		return;
	if (!accepted[header.type].handle || header.length > sizeof body ||
	    sandbox.phase != accepted[header.type].phase ||
	    (states && !(process && states & 1U << process->state))) {
		link_close(link, "a message out of turn");
		return;
	}
	memcpy(&body, bytes, header.length);
	accepted[header.type].handle(header.id, &body);
}

static void on_lost(struct link *link UNUSED, const char *violation)
{
	struct error err;

	if (violation) {
		error_set(&err, EPROTO, "the guest was stopped for sending %s", violation);
		sandbox_stop(outcome_failure(&err));
	}
	vmm_note_link_lost();
}

void guest_prepare_link(void)
{
	sandbox.link = (struct link){ .message = on_message, .lost = on_lost, .peer = WIRE_GUEST };
}
