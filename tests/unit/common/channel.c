#include <sys/eventfd.h>
#include <sys/socket.h>

#include "common/channel.h"
#include "tests/unit/unit.h"

struct pair {
	struct channel from, to;
};

static struct pair make_pair(void)
{
	int fds[2];

	assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, fds), 0);
	return (struct pair){ { .fd = fds[0] }, { .fd = fds[1] } };
}

static void close_pair(struct pair *pair)
{
	channel_close(&pair->from);
	channel_close(&pair->to);
}
#define autopair CLEANUP(close_pair)

static int feed(struct pair *pair, const char *text, struct message *message)
{
	assert_int_equal(write(pair->from.fd, text, strlen(text)), strlen(text));
	assert_int_equal(channel_fill(&pair->to), strlen(text));
	return channel_next(&pair->to, message);
}

TEST(messages_are_split_at_newlines_only)
{
	autopair struct pair pair = make_pair();
	automessage struct message message = { 0 };

	assert_int_equal(channel_fill(&pair.to), -EAGAIN);
	assert_int_equal(feed(&pair, "{\"op\":\"o", &message), 0);
	assert_int_equal(feed(&pair, "ne\"}\n{\"op\":\"two\"}\n{", &message), 1);
	assert_string_equal(message.op, "one");
	assert_int_equal(channel_next(&pair.to, &message), 1);
	assert_string_equal(message.op, "two");
	assert_int_equal(channel_next(&pair.to, &message), 0);
}

TEST(malformed_messages_are_refused)
{
	static const char *const lines[] = {
		"\n",
		"[]\n",
		"{}\n",
		"{\"op\":1}\n",
		"{\"op\":\"a\",\"fds\":1}\n",
		"{\"op\":\"a\",\"fds\":-1}\n",
	};

	for (size_t i = 0; i < ARRAY_LEN(lines); i++) {
		autopair struct pair pair = make_pair();
		automessage struct message message = { 0 };

		assert_int_equal(feed(&pair, lines[i], &message), -EPROTO);
	}
}

TEST(descriptors_stay_with_their_message)
{
	/* More in all than one sendmsg can carry. */
	static const size_t counts[] = { 2, 0, CHANNEL_MAX_FDS, 1 };
	autopair struct pair pair = make_pair();
	automessage struct message message = { 0 };
	eventfd_t sent = 0, received = 0, value;
	int fds[CHANNEL_MAX_FDS];
	struct error err;

	for (size_t i = 0; i < ARRAY_LEN(counts); i++) {
		for (size_t j = 0; j < counts[i]; j++)
			fds[j] = eventfd(++sent, 0);
		channel_queue(&pair.from, message_new("files"), fds, counts[i]);
	}
	assert_int_equal(channel_flush(&pair.from), 0);
	for (size_t i = 0; i < ARRAY_LEN(counts); i++) {
		assert_int_equal(channel_receive(&pair.to, &message, &err), 0);
		assert_int_equal(message.fd_count, counts[i]);
		for (size_t j = 0; j < counts[i]; j++) {
			assert_int_equal(eventfd_read(message.fds[j], &value), 0);
			assert_int_equal(value, ++received);
		}
	}
}

TEST(an_endless_message_is_cut_off)
{
	autopair struct pair pair = make_pair();
	int result;

	memset(buf_reserve(&pair.from.out, CHANNEL_MAX_MESSAGE + 1), ' ', CHANNEL_MAX_MESSAGE + 1);
	buf_commit(&pair.from.out, CHANNEL_MAX_MESSAGE + 1);
	assert_int_equal(channel_flush(&pair.from), -EAGAIN);
	while ((result = channel_fill(&pair.to)) > 0)
		channel_flush(&pair.from);
	assert_int_equal(result, -EMSGSIZE);
}

TEST(an_error_crosses_whole_and_then_the_end)
{
	autopair struct pair pair = make_pair();
	automessage struct message message = { 0 };
	struct error sent = { ENOENT, "two\nlines", "a hint" }, err;

	assert_int_equal(channel_send(&pair.from, message_reply(7, &sent), &err), 0);
	channel_close(&pair.from);
	assert_int_equal(channel_receive(&pair.to, &message, &err), 0);
	assert_int_equal(message_error(message.body, &err), -ENOENT);
	assert_string_equal(err.message, sent.message);
	assert_string_equal(err.hint, sent.hint);
	assert_int_equal(channel_receive(&pair.to, &message, &err), -EPIPE);
	assert_int_equal(channel_send(&pair.to, message_new("late"), &err), -EPIPE);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(messages_are_split_at_newlines_only),
		cmocka_unit_test(malformed_messages_are_refused),
		cmocka_unit_test(descriptors_stay_with_their_message),
		cmocka_unit_test(an_endless_message_is_cut_off),
		cmocka_unit_test(an_error_crosses_whole_and_then_the_end),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
