#include "runtime/shim/limits/bandwidth.h"

#include "common/link_socket.h"
#include "common/pace.h"
#include "runtime/shim/limits/hit.h"

/* One turn moves at most this long's worth. */
#define TURN_MS 20
#define LEAST_WAIT_MS 10
/* The headers of UDP and IPv4, so that empty datagrams are not free. */
#define DATAGRAM_OVERHEAD 28

static struct lane {
	unsigned direction;
	struct pace pace;
	uint64_t total;
	struct timer resume;
	TAILQ_HEAD(, link_socket) waiting;
} lanes[] = {
	{ LINK_SEND, .waiting = TAILQ_HEAD_INITIALIZER(lanes[0].waiting) },
	{ LINK_RECEIVE, .waiting = TAILQ_HEAD_INITIALIZER(lanes[1].waiting) },
};
static uint64_t bytes_per_second;

static size_t index_of(unsigned direction)
{
	return direction == LINK_RECEIVE;
}

static void leave(struct link_socket *end, size_t index)
{
	if (end->gated & lanes[index].direction)
		TAILQ_REMOVE(&lanes[index].waiting, end, gate_entry[index]);
	end->gated &= ~lanes[index].direction;
}

/* A flow keeps its place until it has had a turn, so each one gets its turn. */
static void on_resume(struct timer *timer)
{
	struct lane *lane = container_of(timer, struct lane, resume);
	struct link_socket *end;

	TAILQ_FOREACH(end, &lane->waiting, gate_entry[lane - lanes])
		link_stream_wake(&end->stream, lane->direction);
}

static size_t allow(struct link_socket *end, unsigned direction, size_t size)
{
	const size_t index = index_of(direction);
	struct lane *lane = &lanes[index];
	uint64_t wait = pace_wait(&lane->pace, loop_now());

	if (wait == 0) {
		leave(end, index);
		return bytes_per_second ? MIN(size, bytes_per_second / (1000 / TURN_MS)) : size;
	}
	if (!(end->gated & direction))
		TAILQ_INSERT_TAIL(&lane->waiting, end, gate_entry[index]);
	end->gated |= direction;
	if (!lane->resume.active) {
		loop_after(&lane->resume, MAX(wait, LEAST_WAIT_MS), on_resume);
		hit_note(CEILING_OF(net_bandwidth), 1);
	}
	return 0;
}

static void spend(const struct link_socket *end, unsigned direction, size_t size)
{
	struct lane *lane = &lanes[index_of(direction)];

	lane->total += size;
	pace_charge(&lane->pace, size + (end->datagrams ? DATAGRAM_OVERHEAD : 0), bytes_per_second,
		    loop_now());
}

static void forget(struct link_socket *end)
{
	for (size_t i = 0; i < ARRAY_LEN(lanes); i++)
		leave(end, i);
}

void bandwidth_set(uint64_t rate, uint64_t buffers)
{
	static struct link_socket_gate gate = { .allow = allow, .spend = spend, .forget = forget };

	gate.wide_flows = (unsigned)MIN(buffers / LINK_SOCKET_WIDE_WINDOW, LINK_SOCKET_WIDE_FLOWS);
	for (size_t i = 0; i < ARRAY_LEN(lanes) && rate > bytes_per_second; i++) {
		lanes[i].pace = (struct pace){ 0 };
		loop_after(&lanes[i].resume, 0, on_resume);
	}
	bytes_per_second = rate;
	link_socket_set_gate(&gate);
}

void bandwidth_describe(json_object *stats)
{
	/* What the link receives is what the guest sends. */
	json_set_int(stats, "net_sent", (int64_t)lanes[index_of(LINK_RECEIVE)].total);
	json_set_int(stats, "net_received", (int64_t)lanes[index_of(LINK_SEND)].total);
}
