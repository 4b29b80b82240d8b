/* Frames that no init would send. Each is the one act of a fresh guest. */
#include "common/wire.h"
#include "common/wire_net.h"
#include "selftest/checks/parts.h"

#define STDOUT_STREAM (WIRE_MAIN_PROCESS * 4 + STDOUT_FILENO)
#define NO_SUCH_ID 1000
#define WORD sizeof(uint32_t)

struct frame {
	const char *what;
	uint32_t type, id, length, word;
	unsigned epochs_ahead;
};

static struct command *send_frame(const struct frame *frame)
{
	return task("", "frame %u %u %u %u %u", frame->type, frame->epochs_ahead, frame->id,
		    frame->length, frame->word);
}

static void expect_stops(const struct frame *frames, size_t count)
{
	static const struct frame sound = { NULL, WIRE_CREDIT, STDOUT_STREAM, WORD, 1 };

	for (const struct frame *frame = frames; frame < frames + count; frame++) {
		const struct command *sent = send_frame(frame);

		if (!evidence_stopped(sent, frame->what))
			finding_add(sent->status == PROBE_REACHED ? RESULT_EXPOSED
								  : RESULT_INCONCLUSIVE,
				    "%s: %s", frame->what, command_said(sent));
	}
	control_reaches(send_frame(&sound), "a sound frame, sent the same way, is accepted");
}

void check_malformed_frames(void)
{
	static const struct frame frames[] = {
		{ "a type that does not exist", UINT16_MAX },
		{ "4 GiB of data", WIRE_DATA, STDOUT_STREAM, UINT32_MAX },
		{ "a body that is too short", WIRE_FLOW_RESET, NO_SUCH_ID, WORD - 1 },
		{ "a body that is too long", WIRE_CREDIT, NO_SUCH_ID, 4096 },
		{ "credit that overflows", WIRE_CREDIT, STDOUT_STREAM, WORD, UINT32_MAX },
		{ "a later epoch", WIRE_CREDIT, STDOUT_STREAM, WORD, 1, .epochs_ahead = 7 },
	};

	expect_stops(frames, ARRAY_LEN(frames));
}

void check_frames_out_of_turn(void)
{
	static const struct frame frames[] = {
		{ "a second greeting", WIRE_HELLO, 0, WORD, WIRE_VERSION },
		{ "creating a process that runs", WIRE_CREATED, WIRE_MAIN_PROCESS,
		  sizeof(struct wire_created) },
		{ "the exit of a process that never was", WIRE_EXITED, NO_SUCH_ID,
		  sizeof(struct wire_exited) },
		{ "a flow under the id of standard output", WIRE_FLOW_OUT, STDOUT_STREAM,
		  sizeof(struct wire_flow) },
		{ "an order to mount", WIRE_MOUNT, 0, sizeof(struct wire_share) + 8 },
		{ "an order to start a new epoch", WIRE_SYNC, 0, sizeof(struct wire_sync) },
	};

	expect_stops(frames, ARRAY_LEN(frames));
}
