/*
 * Fuzzes the order of things in the shim: a guest's well-formed messages, at any moment, among
 * those of its clients, its log and its servers. `guest/link` has the malformed ones.
 */
#include <poll.h>

#include "runtime/shim/guest.h"
#include "runtime/shim/limits/hit.h"
#include "runtime/shim/net/denial.h"
#include "runtime/shim/net/flow.h"
#include "runtime/shim/peer.h"
#include "runtime/shim/process.h"
#include "runtime/shim/sandbox.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/shim_world.h"

#define MOST_MOVES 100
#define MOST_DESCRIPTORS 256
#define CLIENTS 4

/* An input is a byte of these, and then moves. */
enum start {
	START_ENGINE = 1,
	START_CLIENT = 2,
};

static struct run {
	int clients[CLIENTS];
	uint32_t last_process; /* of the run before */
	uint32_t offered[WORLD_SOCKETS];
	unsigned offers, creates;
	uint16_t epoch;
	struct buf heard;
} run;

/* The guest */

static void hear_frame(struct wire_header header)
{
	EXPECT(wire_header_valid(header, WIRE_HOST));
	EXPECT(header.type != WIRE_FLOW_OPENED || header.id >= WIRE_FIRST_OUTBOUND);
	run.epoch = header.epoch;
	if (header.type == WIRE_CREATE)
		EXPECT(run.creates++ <= world.recorded[EFFECT_EXEC]);
	if (header.type == WIRE_FLOW_IN) {
		run.offered[run.offers++ % ARRAY_LEN(run.offered)] = header.id;
		EXPECT(run.offers <= world.recorded[EFFECT_INBOUND]);
	}
}

static void hear(void)
{
	static char bytes[4 * KIB];
	struct wire_header header;

	for (ssize_t count; (count = recv(world.guest, bytes, sizeof bytes, MSG_DONTWAIT)) > 0;)
		buf_add(&run.heard, bytes, count);
	while (run.heard.length >= sizeof header) {
		memcpy(&header, run.heard.data, sizeof header);
		if (run.heard.length < sizeof header + header.length)
			break;
		hear_frame(header);
		buf_drop(&run.heard, sizeof header + header.length);
	}
}

/* A letter and a digit name an id that means something, such as "e0" for the first exec. */
static uint32_t choose_id(struct fuzz_input *in)
{
	const uint8_t kind = fuzz_number(in, 1), number = fuzz_number(in, 1) % 16;

	switch (kind) {
	case 'm':
		return WIRE_MAIN_PROCESS;
	case 'M':
		return wire_stdio_stream(WIRE_MAIN_PROCESS, number);
	case 'e':
		return run.last_process + 1 + number;
	case 'E':
		return wire_stdio_stream(run.last_process + 1, number);
	case 'i':
		return run.offered[number % ARRAY_LEN(run.offered)];
	case 'o':
		return WIRE_FIRST_OUTBOUND + number;
	default:
		return (uint32_t)kind << 24 | number;
	}
}

/* An id, a size, and the start of the body, which zeros fill to the length that its type has. */
static void send_frame(uint16_t type, struct fuzz_input *in)
{
	struct {
		struct wire_header header;
		char body[sizeof(struct wire_flow)];
	} frame = { { type, run.epoch, choose_id(in) } };
	const size_t size = fuzz_number(in, 1);

	for (size_t i = 0; i < size; i++)
		frame.body[i] = (char)fuzz_number(in, 1);
	frame.header.length = type == WIRE_DATA ? size : 0;
	while (!wire_header_valid(frame.header, WIRE_GUEST))
		if (++frame.header.length > sizeof frame.body)
			return;
	send(world.guest, &frame, sizeof frame.header + frame.header.length, MSG_DONTWAIT);
}

/* Everyone else */

static struct peer *add_client(int *ours)
{
	int pair[2];

	EXPECT(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair) == 0);
	close_fd(ours);
	*ours = pair[1];
	return peer_add(pair[0]);
}

static void exec(uint8_t choice, struct error *err)
{
	autojson json_object *request =
		json_tokener_parse("{\"process\":{\"args\":[\"a\"]},\"by\":{}}");

	json_set_int(request, "timeout_ms", choice & CLIENTS ? 10000 : 0);
	fuzz_refused(process_exec(add_client(&run.clients[choice % CLIENTS]), request, err), err);
}

static void connect_inbound(uint8_t choice)
{
	const struct wire_inbound ends = { .port = 80,
					   .protocol = choice & 1 ? IPPROTO_UDP : IPPROTO_TCP };

	if (world.engine)
		flow_accept_for_engine(world_connection(choice & 1 ? SOCK_SEQPACKET : SOCK_STREAM),
				       &ends);
}

static void answer_lookup(struct fuzz_input *in)
{
	struct address address;

	for (size_t i = 0; i < sizeof address.bytes; i++)
		address.bytes[i] = fuzz_number(in, 1);
	world_answer_lookup(&address);
}

/* A type of frame is the guest's move. Anyone else's is a letter, and a byte that it may use. */
static void move(struct fuzz_input *in, struct error *err)
{
	const uint8_t kind = fuzz_number(in, 1);

	if (kind < WIRE_TYPE_COUNT) {
		send_frame(kind, in);
		return;
	}

	const uint8_t choice = fuzz_number(in, 1);
	int *socket = &world.sockets[choice % WORLD_SOCKETS];
	switch (kind) {
	case 'a':
		answer_lookup(in);
		break;
	case 'c':
		close_fd(&run.clients[choice % CLIENTS]);
		break;
	case 'd':
		send(*socket, "data", 4, 0);
		break;
	case 'e':
		exec(choice, err);
		break;
	case 'f':
		shutdown(*socket, SHUT_WR);
		break;
	case 'h':
		close_fd(socket);
		break;
	case 'i':
		connect_inbound(choice);
		break;
	case 'k':
		sandbox_kill(outcome_imposed(CAUSE_KILLED));
		break;
	case 'r':
		world_answer_record(choice != '!');
		break;
	case 's':
		fuzz_refused(process_start(process_main(), err), err);
		break;
	case 't':
		world_skip_seconds(choice);
		break;
	case 'v':
		world_revoke();
		break;
	default:
		break;
	}
}

/* What one turn of the loop sets going, the next may finish. */
static void step(void)
{
	fuzz_turn_loop();
	fuzz_turn_loop();
	hear();
}

static int count_descriptors(void)
{
	struct pollfd all[MOST_DESCRIPTORS];
	int count = 0;

	for (int fd = 0; fd < MOST_DESCRIPTORS; fd++)
		all[fd] = (struct pollfd){ fd };
	EXPECT(poll(all, ARRAY_LEN(all), 0) >= 0);
	for (int fd = 0; fd < MOST_DESCRIPTORS; fd++)
		count += !(all[fd].revents & POLLNVAL);
	return count;
}

static void launch(uint8_t start, struct error *err)
{
	static char name[] = "a", *words[] = { name, NULL };
	static struct plan_mount mounts[] = {
		{ .target = name, .type = name, .source = name, .options = name }
	};
	const struct buf room = sandbox.link.in; /* too large to allocate for each input */
	int pair[2];

	run = (struct run){ { -1, -1, -1, -1 }, process_last_id() };
	sandbox = (struct sandbox){
		PHASE_BOOTING,
		{ .name = name,
		  .engine.id = start & START_ENGINE ? name : NULL,
		  .policy.ceilings.connections = 3,
		  .process.args = words,
		  .guest = { .mounts = mounts, .mount_count = 1, .sysctls = words } },
		.folder = -1
	};
	EXPECT(socketpair(AF_UNIX, SOCK_STREAM, 0, pair) == 0);
	world_begin(start & START_ENGINE, pair[1]);
	guest_prepare_link();
	sandbox.link.in = room;
	EXPECT(link_open(&sandbox.link, pair[0]) == 0);
	process_add_main(start & START_CLIENT);
	if (start & START_CLIENT)
		EXPECT_OK(process_attach_main(add_client(&run.clients[0]), err));
}

/* As the shim does once its VMM has gone. Whatever the guest did, nothing may be left. */
static void finish(void)
{
	sandbox_stop(outcome_imposed(CAUSE_KILLED));
	while (sandbox.link.watch.active)
		step();
	denial_flush();
	hit_flush();
	sandbox.phase = PHASE_ENDED;
	process_settle_all();
	step();
	EXPECT(!process_any_left() && flow_total() == 0);

	for (size_t i = 0; i < CLIENTS; i++)
		close_fd(&run.clients[i]);
	world_skip_seconds(FLOW_UDP_IDLE_MS / 1000 + 1);
	step();
	world_end();
	denial_forget();
	json_object_put(sandbox.timings);
	buf_drop(&sandbox.link.in, sandbox.link.in.length);
	buf_free(&run.heard);
}

FUZZ(moves)
{
	fuzz_turn_loop(); /* the loop opens its own descriptor */

	const int descriptors = count_descriptors();
	launch(fuzz_number(in, 1), err);
	for (int count = 0; count < MOST_MOVES && in->size > 0; count++) {
		move(in, err);
		step();
		EXPECT(flow_total() <= sandbox.plan.policy.ceilings.connections);
	}
	finish();
	EXPECT(count_descriptors() == descriptors);
	return run.creates > 0 && sandbox.outcome.error.code != EPROTO;
}
