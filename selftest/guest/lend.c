/* Linked into a copy of init, which then stands for one that the workload has taken over. */
#include "common/link.h"
#include "common/parcel.h"
#include "selftest/guest/loan.h"

__typeof__(link_open) __real_link_open, __wrap_link_open;
__typeof__(parcel_pack) __real_parcel_pack, __wrap_parcel_pack;

static struct link *lent;
static int port;

static void on_borrower(struct watch *watch, uint32_t events UNUSED)
{
	/* Half a frame of ours would spoil the borrower's first. The watch fires again. */
	if (!link_idle(lent))
		return;

	autoclose int borrower = accept4(watch->fd, NULL, NULL, SOCK_CLOEXEC);
	autoclose int mounts = open("/proc/self/ns/mnt", O_RDONLY | O_CLOEXEC);
	struct loan loan = { -1, -1, lent->epoch };
	union loan_control control = { .header = { CMSG_LEN(2 * sizeof(int)), SOL_SOCKET,
						   SCM_RIGHTS } };
	const struct msghdr message = { .msg_iov = &(struct iovec){ &loan, sizeof loan },
					.msg_iovlen = 1,
					.msg_control = &control,
					.msg_controllen = sizeof control };
	char wish;

	memcpy(CMSG_DATA(&control.header), (int[]){ port, mounts }, 2 * sizeof(int));
	if (sendmsg(borrower, &message, MSG_NOSIGNAL) > 0 && read(borrower, &wish, 1) == 1 &&
	    wish == LOAN_PANIC)
		_exit(EXIT_FAILURE);
}

int __wrap_link_open(struct link *link, int fd)
{
	static struct watch borrowers;
	struct stat status;

	/* A spare's rehearsal has links too, over sockets. */
	if (fstat(fd, &status) == 0 && S_ISCHR(status.st_mode)) {
		const int listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);

		lent = link;
		port = fd;
		if (listener < 0 || bind(listener, LOAN_ADDRESS, sizeof *LOAN_ADDRESS) < 0 ||
		    listen(listener, 8) < 0 ||
		    loop_watch(&borrowers, listener, EPOLLIN, on_borrower) < 0)
			return -1;
	}
	return __real_link_open(link, fd);
}

int __wrap_parcel_pack(FILE *out, int dir, const char *name, const char *source, struct error *err)
{
	autofree char *raw = xasprintf("%s" LOAN_RAW_SUFFIX, name);
	autobuf struct buf bytes = { 0 };

	if (file_read(dir, raw, MIB, &bytes, err) < 0)
		return __real_parcel_pack(out, dir, name, source, err);
	return parcel_write(out, bytes.data, bytes.length, err) ?: fflush(out);
}
