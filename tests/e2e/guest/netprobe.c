/*
 * netprobe VERB tcp|udp[4|6] HOST PORT [N]: a client and server for the network's tests, which runs
 * in the guest. On a failure it prints the call and the name of its errno, and exits 1.
 */
#include <netdb.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <time.h>

#include "common/base.h"

#define MOST_SOCKETS 4096

static const struct addrinfo *target;
static char data[128 * KIB];

static long must(long result, const char *call)
{
	if (result >= 0)
		return result;
	printf("%s: %s\n", call, strerrorname_np(errno));
	exit(EXIT_FAILURE);
}

static int try_dial(void)
{
	int fd = (int)must(socket(target->ai_family, target->ai_socktype, 0), "socket");

	if (connect(fd, target->ai_addr, target->ai_addrlen) == 0)
		return fd;
	close(fd);
	return -1;
}

static int dial(void)
{
	return (int)must(try_dial(), "connect");
}

static double now_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

static void copy(int from, int to)
{
	for (long count; (count = must(read(from, data, sizeof data), "read")) > 0;)
		must(write(to, data, count), "write");
}

/* Sends standard input and its end, and prints all that comes back. */
static void talk(long n UNUSED)
{
	int fd = dial();
	pid_t writer = (pid_t)must(fork(), "fork");

	if (writer == 0) {
		copy(STDIN_FILENO, fd);
		shutdown(fd, SHUT_WR);
		return;
	}
	copy(fd, STDOUT_FILENO);
	kill(writer, SIGKILL);
}

static void exchange(int fd, long size)
{
	static char reply[sizeof data];

	for (long i = 0; i < size; i++)
		data[i] = (char)(i * 7 + fd);
	must(send(fd, data, size, 0), "send");
	errno = EBADMSG;
	if (must(recv(fd, reply, size, MSG_WAITALL | (size ? 0 : MSG_TRUNC)), "recv") != size ||
	    memcmp(data, reply, size) != 0)
		must(-1, "compare");
}

/* Has n bytes echoed. */
static void echo(long n)
{
	exchange(dial(), n);
	puts("echoed");
}

/* Has a byte echoed, and then waits for the flow to end. */
static void hold(long n UNUSED)
{
	int fd = dial();

	exchange(fd, 1);
	puts("open");
	must(recv(fd, data, 1, 0), "recv");
}

/* Opens up to n flows, and then has a byte echoed on each. */
static void many(long n)
{
	static int fds[MOST_SOCKETS];
	long count = 0;

	must(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ MOST_SOCKETS + 8, MOST_SOCKETS + 8 }),
	     "setrlimit");
	while (count < MIN(n, MOST_SOCKETS) && (fds[count] = try_dial()) >= 0)
		count++;
	for (long i = 0; i < count; i++)
		exchange(fds[i], 1);
	printf("%ld\n", count);
}

/* Connects n times, and prints each time in milliseconds, whether it succeeded or not. */
static void knock(long n)
{
	for (long i = 0; i < n; i++) {
		double start = now_ms();
		int fd = try_dial();

		printf("%.3f\n", now_ms() - start);
		if (fd >= 0 && shutdown(fd, SHUT_WR) == 0)
			must(read(fd, data, 1), "read");
		close(fd);
	}
}

/* Sends n bytes, and exits without waiting for anything. */
static void pour(long n)
{
	for (int fd = dial(); n > 0;)
		n -= must(write(fd, data, MIN((size_t)n, sizeof data)), "write");
}

static void drink(long n UNUSED)
{
	long total = 0, count;

	for (int fd = dial(); (count = must(read(fd, data, sizeof data), "read")) > 0;)
		total += count;
	printf("%ld\n", total);
}

/* Sends n datagrams of noise, most of which begin as a DNS query does. */
static void noise(long n)
{
	uint32_t state = 1;

	for (int fd = dial(); n > 0; n--) {
		for (size_t i = 0; i < 400; i++) {
			state = state * 1103515245 + 12345;
			data[i] = (char)(state >> 16 & (n % 2 ? 0x3f : 0xff));
		}
		if (n % 8)
			memcpy(data + 2, (char[]){ 1, 0, 0, 1 }, 4);
		must(send(fd, data, (state >> 8) % 400, 0), "send");
		poll(NULL, 0, n % 50 == 0);
	}
}

/* An echo server. */
static void serve(long n UNUSED)
{
	int listener = (int)must(socket(target->ai_family, SOCK_STREAM, 0), "socket");

	must(bind(listener, target->ai_addr, target->ai_addrlen), "bind");
	must(listen(listener, SOMAXCONN), "listen");
	puts("listening");
	for (;;) {
		int fd = (int)must(accept(listener, NULL, NULL), "accept");

		if (fork() == 0) {
			copy(fd, fd);
			return;
		}
		close(fd);
	}
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		void (*run)(long n);
	} verbs[] = {
		{ "talk", talk },   { "echo", echo },   { "hold", hold },
		{ "many", many },   { "knock", knock }, { "pour", pour },
		{ "drink", drink }, { "noise", noise }, { "serve", serve },
	};
	struct addrinfo hints = { .ai_flags = AI_ADDRCONFIG }, *found;

	if (argc < 5)
		return 2;
	setlinebuf(stdout);
	hints.ai_socktype = after_prefix(argv[2], "udp") ? SOCK_DGRAM : SOCK_STREAM;
	hints.ai_family = strchr(argv[2], '6') ? AF_INET6 : AF_INET;
	errno = ENOENT;
	must(getaddrinfo(argv[3], argv[4], &hints, &found) ? -1 : 0, "getaddrinfo");
	target = found;
	for (size_t i = 0; i < ARRAY_LEN(verbs); i++) {
		if (streq(verbs[i].name, argv[1])) {
			verbs[i].run(argc > 5 ? strtol(argv[5], NULL, 10) : 1);
			return EXIT_SUCCESS;
		}
	}
	return 2;
}
