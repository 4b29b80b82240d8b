/*
 * counter PORT FILE [MIB]: a workload with state of every kind that a checkpoint must keep. For
 * each line that a client sends, it counts one up, prints the count, adds it to FILE, and answers
 * "TOKEN COUNT". The token is random and only in memory. It exits with 3 if anything has changed
 * under it, and with the count when it is told to "quit".
 */
#include <fcntl.h>
#include <netinet/in.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <time.h>
#include <unistd.h>

#define PAGE_WORDS 512

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static uint64_t token, *pages;
static size_t page_count;
static int count, file, nameless;

static void require(bool holds, const char *what)
{
	if (holds)
		return;
	fprintf(stderr, "counter: %s\n", what);
	_exit(3);
}

static void check_state(void)
{
	static struct timespec before;
	struct timespec now;
	uint64_t stored = 0;

	for (size_t i = 0; i < page_count; i++)
		require(pages[i * PAGE_WORDS] == token + i, "memory has changed");
	require(pread(nameless, &stored, sizeof stored, 0) == sizeof stored && stored == token,
		"the deleted file has changed");
	clock_gettime(CLOCK_MONOTONIC, &now);
	require(now.tv_sec >= before.tv_sec, "the clock has gone back");
	before = now;
}

static void *serve(void *argument)
{
	FILE *client = argument;
	char line[64];

	while (fgets(line, sizeof line, client)) {
		pthread_mutex_lock(&lock);
		if (strcmp(line, "quit\n") == 0)
			_exit(count);
		check_state();
		count++;
		require(dprintf(file, "%d\n", count) > 0, "cannot write to the file");
		require(dprintf(STDOUT_FILENO, "counted %d\n", count) > 0, "cannot print");
		dprintf(fileno(client), "%016llx %d\n", (unsigned long long)token, count);
		pthread_mutex_unlock(&lock);
	}
	dprintf(STDOUT_FILENO, "a client has gone\n");
	fclose(client);
	return NULL;
}

int main(int argc, char **argv)
{
	require(argc > 2, "usage: counter PORT FILE [MIB]");

	const struct sockaddr_in address = { AF_INET, htons(strtol(argv[1], NULL, 10)) };
	int listener = socket(AF_INET, SOCK_STREAM, 0);
	char name[] = "/tmp/counter-XXXXXX";
	pthread_t thread;

	signal(SIGPIPE, SIG_IGN);
	page_count = 256 * (argc > 3 ? strtoul(argv[3], NULL, 10) : 1);
	pages = calloc(page_count * PAGE_WORDS, sizeof *pages);
	require(pages && getrandom(&token, sizeof token, 0) == sizeof token, "cannot begin");
	for (size_t i = 0; i < page_count; i++)
		pages[i * PAGE_WORDS] = token + i;
	file = open(argv[2], O_WRONLY | O_CREAT | O_TRUNC, 0644);
	nameless = mkstemp(name);
	require(file >= 0 && write(nameless, &token, sizeof token) > 0 && unlink(name) == 0,
		"cannot open the files");
	require(bind(listener, (const struct sockaddr *)&address, sizeof address) == 0 &&
			listen(listener, 8) == 0,
		"cannot listen");
	dprintf(STDOUT_FILENO, "listening\n");
	for (;;) {
		FILE *client = fdopen(accept(listener, NULL, NULL), "r");

		require(client && pthread_create(&thread, NULL, serve, client) == 0,
			"cannot serve");
		pthread_detach(thread);
	}
}
