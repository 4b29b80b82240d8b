#include "runtime/broker/shim.h"

#include <poll.h>
#include <search.h>
#include <stdio.h>
#include <sys/socket.h>

#include "common/error.h"
#include "common/loop.h"
#include "runtime/broker/table.h"

#define ANSWER_BUDGET (8 * MIB) /* past this, all are forgotten and asked again */
#define ANSWER_OVERHEAD 80      /* the tree's and the allocator's bytes for each */
#define DENIAL_INTERVAL_MS 1000

struct answer {
	const char *path;
	int result;
	char storage[];
};

static void *answers;
static size_t answer_bytes;

static struct {
	uint32_t count;
	uint64_t due;
	char path[PATH_MAX];
} denials;

/* Waits for the shim's socket, for as long as the guest's is open. */
static void wait_for(short events)
{
	struct pollfd fds[] = {
		{ .fd = BROKER_SHIM_FD, .events = events },
		{ .fd = BROKER_GUEST_FD, .events = POLLRDHUP },
	};

	if (poll(fds, ARRAY_LEN(fds), -1) > 0 && !fds[0].revents)
		exit(BROKER_EXIT_CLOSED);
}

void shim_send(enum broker_type type, uint32_t value, const char *text)
{
	struct broker_message message = { .type = type, .value = value };

	snprintf(message.text, sizeof message.text, "%s", text);
	while (send(BROKER_SHIM_FD, &message, sizeof message, MSG_DONTWAIT | MSG_NOSIGNAL) < 0) {
		if (errno != EAGAIN && errno != EINTR)
			exit(type == BROKER_FAILED ? BROKER_EXIT_FAILED : BROKER_EXIT_CLOSED);
		wait_for(POLLOUT);
	}
}

void shim_note_read(void)
{
	static bool sent;

	if (!sent)
		shim_send(BROKER_FIRST_READ, 0, "");
	sent = true;
}

static _Noreturn void reject_answer(void)
{
	error_print(&(struct error){ EPROTO, "the shim sent a message that answers nothing" });
	exit(BROKER_EXIT_BAD_SHIM);
}

/* Gives the verdict, or 0 for an order, which it has carried out. */
static enum broker_verdict receive_one(void)
{
	struct broker_answer answer = { 0 };
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
	struct msghdr message = { .msg_iov = &(struct iovec){ &answer, sizeof answer },
				  .msg_iovlen = 1,
				  .msg_control = control,
				  .msg_controllen = sizeof control };
	ssize_t size = recvmsg(BROKER_SHIM_FD, &message, MSG_DONTWAIT | MSG_TRUNC);
	autoclose int fd = -1;

	if (size < 0 && (errno == EAGAIN || errno == EINTR))
		return 0;
	if (size <= 0)
		exit(BROKER_EXIT_CLOSED);
	if (CMSG_FIRSTHDR(&message))
		memcpy(&fd, CMSG_DATA(CMSG_FIRSTHDR(&message)), sizeof fd);
	if (size != sizeof answer || answer.verdict < BROKER_YES ||
	    answer.verdict > (fd < 0 ? BROKER_NOT_NOW : BROKER_LOAD_AND_INVALIDATE))
		reject_answer();

	if (answer.verdict == BROKER_SAVE)
		table_save(fd);
	else if (answer.verdict > BROKER_SAVE)
		table_load(fd, answer.verdict == BROKER_LOAD_AND_INVALIDATE);
	return answer.verdict < BROKER_SAVE ? answer.verdict : 0;
}

static enum broker_verdict receive_verdict(void)
{
	enum broker_verdict verdict;

	do
		wait_for(POLLIN);
	while (!(verdict = receive_one()));
	return verdict;
}

void shim_interrupted(void)
{
	if (receive_one())
		reject_answer();
}

static int compare_answers(const void *a, const void *b)
{
	return strcmp(((const struct answer *)a)->path, ((const struct answer *)b)->path);
}

static int remember(const char *path, int result)
{
	size_t size = strlen(path) + 1;
	struct answer *answer = xcalloc(1, sizeof *answer + size);

	if (answer_bytes > ANSWER_BUDGET) {
		tdestroy(take(answers), free);
		answer_bytes = 0;
	}
	answer->path = memcpy(answer->storage, path, size);
	answer->result = result;
	answer_bytes += size + ANSWER_OVERHEAD;
	if (!tsearch(answer, &answers, compare_answers))
		free(answer);
	return result;
}

int shim_may_write(const char *path)
{
	struct answer **known = tfind(&(struct answer){ path }, &answers, compare_answers);

	if (known)
		return (*known)->result;
	shim_send(BROKER_MAY_WRITE, 0, path);

	enum broker_verdict verdict = receive_verdict();
	if (verdict == BROKER_NOT_NOW)
		return -EIO;
	return remember(path, verdict == BROKER_YES ? 0 : -EACCES);
}

void shim_note_denial(const char *path)
{
	denials.count += denials.count < UINT32_MAX;
	snprintf(denials.path, sizeof denials.path, "%s", path);
	shim_report_denials();
}

int shim_report_denials(void)
{
	if (!denials.count)
		return -1;

	uint64_t now = loop_now();
	if (now < denials.due)
		return (int)(denials.due - now);
	shim_send(BROKER_DENIED, denials.count, denials.path);
	denials.count = 0;
	denials.due = now + DENIAL_INTERVAL_MS;
	return -1;
}
