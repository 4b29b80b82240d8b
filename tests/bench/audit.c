/*
 * Writers for the audit log, which the real daemon adopts as shims: each listens in a sandbox's
 * folder, and asks for records as a shim does before a flow. Run by bench_audit.py.
 *
 * bench-audit RECORDS WINDOW FOLDER...
 *
 * All but the last keep WINDOW records in flight. The last is a quiet neighbour, with one at a
 * time.
 */
#include <poll.h>
#include <stdio.h>
#include <sys/socket.h>
#include <time.h>

#include "common/channel.h"
#include "common/home.h"

struct writer {
	struct channel channel;
	long in_flight;
};

static double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static void require(bool success, const char *what)
{
	if (success)
		return;
	fprintf(stderr, "bench-audit: %s\n", what);
	exit(EXIT_FAILURE);
}

static void meet_daemon(struct writer *writer)
{
	autoclose int listener = writer->channel.fd;
	automessage struct message message = { 0 };
	json_object *state = message_new("state");
	struct error err;

	json_set_string(state, "status", "running");
	writer->channel.fd = accept(listener, NULL, NULL);
	require(channel_receive(&writer->channel, &message, &err) == 0 &&
			channel_send(&writer->channel, state, &err) == 0,
		"no daemon");
}

static void ask(struct writer *writer, long id)
{
	buf_printf(&writer->channel.out,
		   "{\"op\":\"record\",\"kind\":\"flow\",\"host\":{\"protocol\":\"tcp\","
		   "\"name\":\"api.example.com\",\"port\":443,\"flow\":%ld},\"id\":%ld}\n",
		   id, id);
	writer->in_flight++;
}

/* Returns how many records were acknowledged. */
static long read_replies(struct writer *writer)
{
	struct buf *in = &writer->channel.in;
	int filled = channel_fill(&writer->channel);
	long count = 0;

	require(filled > 0 || filled == -EAGAIN, "the daemon has gone");
	require(!strstr(buf_text(in), "error"), buf_text(in));
	for (const char *end; (end = memchr(in->data, '\n', in->length)); count++)
		buf_drop(in, end + 1 - in->data);
	writer->in_flight -= count;
	return count;
}

static void flood(struct writer *writers, int count, long records, long window)
{
	autofree struct pollfd *fds = xcalloc(count, sizeof *fds);
	const struct writer *quiet = &writers[count - 1];
	double start = now(), asked_at = 0;
	long asked = 0, done = 0;

	while (done < records) {
		for (int i = 0; i < count; i++) {
			struct writer *writer = &writers[i];

			if (writer == quiet && writer->in_flight == 0)
				asked_at = now();
			while (asked < records &&
			       writer->in_flight < (writer == quiet ? 1 : window))
				ask(writer, ++asked);
			bool blocked = channel_flush(&writer->channel) == -EAGAIN;
			fds[i] = (struct pollfd){ writer->channel.fd,
						  blocked ? POLLIN | POLLOUT : POLLIN };
		}
		poll(fds, count, -1);
		for (int i = 0; i < count; i++) {
			long replies = fds[i].revents ? read_replies(&writers[i]) : 0;

			done += replies;
			if (replies > 0 && &writers[i] == quiet)
				printf("wait %f\n", now() - asked_at);
		}
	}
	printf("seconds %f\n", now() - start);
}

int main(int argc, char **argv)
{
	require(argc > 3, "give a number of records, a window, and folders");

	int count = argc - 3;
	autofree struct writer *writers = xcalloc(count, sizeof *writers);
	for (int i = 0; i < count; i++)
		require((writers[i].channel.fd = channel_listen(argv[3 + i], HOME_SHIM_SOCKET)) >=
				0,
			"cannot listen");
	puts("listening");
	fflush(stdout);
	for (int i = 0; i < count; i++)
		meet_daemon(&writers[i]);
	require(getchar() == '\n', "no word to start");

	flood(writers, count, strtol(argv[1], NULL, 10), strtol(argv[2], NULL, 10));
	for (int i = 0; i < count; i++)
		channel_close(&writers[i].channel);
	return EXIT_SUCCESS;
}
