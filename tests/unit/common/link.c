/* One end of a link, with the test as its peer on the other end of a socket pair. */
#include <signal.h>
#include <sys/socket.h>

#include "common/link.h"
#include "tests/unit/unit.h"

#define WINDOW 4096
#define BOTH (LINK_SEND | LINK_RECEIVE)

struct end {
	struct link_stream stream;
	struct buf to_send, received;
	bool at_end, stalled, broken;
	int ended, done;
};

static struct {
	struct link link;
	struct end ends[2]; /* each one's id is its index */
	int peer, messages, losses;
	uint32_t body;
	const char *violation;
} rig;

static ssize_t end_read(struct link_stream *stream, void *data, size_t size)
{
	struct end *end = container_of(stream, struct end, stream);

	size = MIN(size, end->to_send.length);
	errno = EAGAIN;
	if (size == 0)
		return end->at_end ? 0 : -1;
	memcpy(data, end->to_send.data, size);
	buf_drop(&end->to_send, size);
	return (ssize_t)size;
}

static ssize_t end_write(struct link_stream *stream, const void *data, size_t size)
{
	struct end *end = container_of(stream, struct end, stream);

	if (end->stalled || end->broken) {
		errno = end->broken ? EPIPE : EAGAIN;
		return -1;
	}
	buf_add(&end->received, data, size);
	return (ssize_t)size;
}

static void end_ended(struct link_stream *stream)
{
	container_of(stream, struct end, stream)->ended++;
}

static void end_done(struct link_stream *stream)
{
	container_of(stream, struct end, stream)->done++;
}

static void on_message(struct link *link UNUSED, struct wire_header header, const void *body)
{
	rig.messages++;
	memcpy(&rig.body, body, MIN(header.length, sizeof rig.body));
}

static void on_lost(struct link *link UNUSED, const char *violation)
{
	rig.losses++;
	rig.violation = violation;
}

static void on_tick(struct timer *timer UNUSED)
{
}

/* Runs the loop without ever waiting. */
static void settle(void)
{
	static struct timer tick;

	for (int i = 0; i < 16; i++) {
		loop_after(&tick, 0, on_tick);
		loop_step();
	}
	loop_cancel(&tick);
}

static int set_up(void **state UNUSED)
{
	int fds[2];

	memset(&rig, 0, sizeof rig);
	rig.link = (struct link){ .message = on_message, .lost = on_lost, .peer = WIRE_GUEST };
	assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, fds), 0);
	rig.peer = fds[1];
	return link_open(&rig.link, fds[0]);
}

static int tear_down(void **state UNUSED)
{
	link_close(&rig.link, NULL);
	for (struct end *end = rig.ends; end < rig.ends + ARRAY_LEN(rig.ends); end++) {
		link_stream_close(&end->stream);
		buf_free(&end->to_send);
		buf_free(&end->received);
	}
	settle();
	buf_free(&rig.link.in);
	close_fd(&rig.peer);
	return 0;
}

static void put_bytes(const void *data, size_t size)
{
	assert_int_equal(write(rig.peer, data, size), size);
	settle();
}

static void put(enum wire_type type, uint32_t id, const void *body, uint32_t size)
{
	put_bytes(&(struct wire_header){ type, 0, id, size }, sizeof(struct wire_header));
	if (size > 0)
		put_bytes(body, size);
}

static void expect(enum wire_type type, uint32_t id, const void *body, uint32_t size)
{
	struct wire_header header, wanted = { type, 0, id, size };
	char got[64];

	settle();
	assert_int_equal(read(rig.peer, &header, sizeof header), sizeof header);
	assert_memory_equal(&header, &wanted, sizeof header);
	assert_int_equal(read(rig.peer, got, size), size);
	if (size > 0)
		assert_memory_equal(got, body, size);
}

static void expect_silence(void)
{
	char byte;

	settle();
	assert_int_equal(read(rig.peer, &byte, 1), -1);
	assert_int_equal(rig.losses, 0);
}

static void expect_violation(const char *words)
{
	assert_int_equal(rig.losses, 1);
	assert_contains(rig.violation ?: "none", words);
}

static struct end *open_end(uint32_t id, unsigned directions)
{
	static const struct link_stream_ops ops = { end_read, end_write, end_ended, end_done };

	link_stream_open(&rig.link, &rig.ends[id].stream, id, directions, WINDOW, &ops);
	if (directions & LINK_RECEIVE)
		expect(WIRE_CREDIT, id, &(uint32_t){ WINDOW }, sizeof(uint32_t));
	return &rig.ends[id];
}

static const char full[WINDOW];

TEST(sends_only_what_it_has_credit_for)
{
	struct end *end = open_end(0, LINK_SEND);

	buf_add_text(&end->to_send, "abcdef");
	end->at_end = true;
	link_stream_wake(&end->stream, LINK_SEND);
	expect_silence();
	put(WIRE_CREDIT, 0, &(uint32_t){ 4 }, 4);
	expect(WIRE_DATA, 0, "abcd", 4);
	expect_silence();
	put(WIRE_CREDIT, 0, &(uint32_t){ 100 }, 4);
	expect(WIRE_DATA, 0, "ef", 2);
	expect(WIRE_END, 0, NULL, 0);
	assert_int_equal(end->done, 1);
	assert_true(link_idle(&rig.link));
}

TEST(a_stalled_stream_stalls_only_itself)
{
	struct end *slow = open_end(0, LINK_RECEIVE), *quick = open_end(1, LINK_RECEIVE);

	slow->stalled = true;
	put(WIRE_DATA, 0, full, WINDOW);
	expect_silence();
	put(WIRE_DATA, 1, full, WINDOW);
	expect(WIRE_CREDIT, 1, &(uint32_t){ WINDOW }, 4);
	assert_int_equal(quick->received.length, WINDOW);

	slow->stalled = false;
	link_stream_wake(&slow->stream, LINK_RECEIVE);
	expect(WIRE_CREDIT, 0, &(uint32_t){ WINDOW }, 4);
	assert_int_equal(slow->received.length, WINDOW);
}

TEST(the_backlog_outlives_the_peer)
{
	struct end *end = open_end(0, BOTH);

	end->stalled = true;
	put(WIRE_DATA, 0, "last", 4);
	close_fd(&rig.peer);
	settle();
	assert_int_equal(rig.losses, 1);
	assert_null(rig.violation);
	assert_int_equal(end->ended + end->done, 0);

	end->stalled = false;
	link_stream_wake(&end->stream, LINK_RECEIVE);
	settle();
	assert_string_equal(buf_text(&end->received), "last");
	assert_true(end->ended == 1 && end->done == 1);
}

TEST(a_broken_reader_stops_the_sender)
{
	struct end *end = open_end(0, LINK_RECEIVE);

	end->broken = true;
	put(WIRE_DATA, 0, "a", 1);
	expect(WIRE_STOP, 0, NULL, 0);
	assert_int_equal(end->done, 1);
	put(WIRE_DATA, 0, "already on its way", 18);
	expect_silence();
}

TEST(frames_may_arrive_a_byte_at_a_time)
{
	struct end *end = open_end(0, LINK_RECEIVE);
	autobuf struct buf bytes = { 0 };

	buf_add(&bytes, &(struct wire_header){ WIRE_DATA, 0, 0, 3 }, sizeof(struct wire_header));
	buf_add_text(&bytes, "abc");
	buf_add(&bytes, &(struct wire_header){ WIRE_HELLO, 0, 0, 4 }, sizeof(struct wire_header));
	buf_add(&bytes, &(uint32_t){ 0x01020304 }, 4);
	for (size_t i = 0; i < bytes.length; i++) {
		assert_int_equal(rig.messages, 0);
		put_bytes(bytes.data + i, 1);
	}
	assert_string_equal(buf_text(&end->received), "abc");
	assert_true(rig.messages == 1 && rig.body == 0x01020304);
}

TEST(data_beyond_the_window)
{
	open_end(0, LINK_RECEIVE)->stalled = true;
	put(WIRE_DATA, 0, full, WINDOW);
	expect_silence();
	put(WIRE_DATA, 0, "x", 1);
	expect_violation("without credit");
}

TEST(data_after_the_end)
{
	open_end(0, LINK_RECEIVE)->stalled = true;
	put(WIRE_DATA, 0, "x", 1);
	put(WIRE_END, 0, NULL, 0);
	put(WIRE_DATA, 0, "x", 1);
	expect_violation("without credit");
}

TEST(credit_that_overflows)
{
	open_end(0, LINK_SEND);
	put(WIRE_CREDIT, 0, &(uint32_t){ UINT32_MAX }, 4);
	expect_silence();
	put(WIRE_CREDIT, 0, &(uint32_t){ 1 }, 4);
	expect_violation("more credit");
}

TEST(a_frame_that_only_the_host_sends)
{
	put(WIRE_START, 1, NULL, 0);
	expect_violation("malformed");
	assert_int_equal(rig.messages, 0);
}

TEST(a_frame_from_another_epoch)
{
	rig.link.epoch = 1;
	put(WIRE_END, 0, NULL, 0);
	expect_violation("epoch");
}

TEST(a_peer_that_never_reads)
{
	for (size_t sent = 0; sent < 3 * (size_t)WIRE_MAX_REQUEST; sent += WINDOW)
		link_send(&rig.link, WIRE_REQUEST, 1, full, WINDOW);
	settle();
	expect_violation("without reading");
}

#define RIGGED(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		RIGGED(sends_only_what_it_has_credit_for),
		RIGGED(a_stalled_stream_stalls_only_itself),
		RIGGED(the_backlog_outlives_the_peer),
		RIGGED(a_broken_reader_stops_the_sender),
		RIGGED(frames_may_arrive_a_byte_at_a_time),
		RIGGED(data_beyond_the_window),
		RIGGED(data_after_the_end),
		RIGGED(credit_that_overflows),
		RIGGED(a_frame_that_only_the_host_sends),
		RIGGED(a_frame_from_another_epoch),
		RIGGED(a_peer_that_never_reads),
	};

	signal(SIGPIPE, SIG_IGN);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
