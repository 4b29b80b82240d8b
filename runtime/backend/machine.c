#include "runtime/backend/machine.h"

#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/pidfd.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "common/file.h"
#include "common/loop.h"
#include "common/spawn.h"
#include "common/x86.h"
#include "runtime/jail/jail.h"
#include "runtime/vmm/layout.h"

/* A thread that is held up for longer is in the kernel, and stops on its way out. */
#define PAUSE_PATIENCE_US 500000
#define PAUSE_POLL_US 100
#define COMPLAINT_SIZE 300
#define COMPLAINTS_SIZE 4096

/* Starting */

static int make_pair(int *ours, int *theirs)
{
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
		return -1;
	*ours = ends[0];
	*theirs = ends[1];
	return 0;
}

int machine_prepare(const struct backend *backend, const struct machine_config *config,
		    struct machine *machine, struct machine_ends *ends, struct error *err)
{
	*machine = (struct machine)MACHINE_NONE;
	machine->own = xcalloc(1, sizeof *machine->own);
	*machine->own =
		(struct machine_private){ -1, -1, -1, .shape = machine_shape(backend, config),
					  .steps = backend->steps };
	if (make_pair(&machine->link, &ends->link) < 0 ||
	    make_pair(&machine->console, &ends->console) < 0 ||
	    make_pair(&machine->complaints, &ends->complaints) < 0 ||
	    make_pair(&machine->own->control, &ends->control) < 0)
		return error_sys(err, "cannot create the guest's console");
	/* Room for a few frames spares the guest a stall and an interrupt whenever we lag. */
	setsockopt(ends->link, SOL_SOCKET, SO_SNDBUF, &(int){ 2 * WIRE_MAX_PAYLOAD }, sizeof(int));
	machine_begin_exchange(machine);
	return 0;
}

void machine_close_ends(struct machine_ends *ends)
{
	close_fd(&ends->link);
	close_fd(&ends->console);
	close_fd(&ends->complaints);
	close_fd(&ends->control);
}

int machine_fork(const struct machine_config *config, struct machine *machine, int complaints,
		 machine_becoming *become, const void *context, struct error *err)
{
	machine->pid = jail_fork(&machine->pidfd, err);
	if (machine->pid != 0)
		return MIN(machine->pid, 0);

	/* It stays there whether or not `become` gets as far as arranging descriptors. */
	dup2(complaints, STDERR_FILENO);
	/* Joining first means that every page of the VMM's counts against the sandbox. */
	if (cgroup_join(config->cgroup, err) == 0)
		become(config, context, err);
	file_write_all(STDERR_FILENO, err->message, strlen(err->message));
	_exit(EXIT_FAILURE);
}

void machine_free(struct machine *machine)
{
	if (!machine->own)
		return;
	close_fd(&machine->own->control);
	close_fd(&machine->own->saved);
	close_fd(&machine->own->mapper);
	buf_free(&machine->own->replies);
	pages_free(&machine->own->pages);
	blocks_free(&machine->own->blocks);
	free(take(machine->own));
}

static void release(struct machine *machine)
{
	close_fd(&machine->pidfd);
	close_fd(&machine->link);
	close_fd(&machine->console);
	close_fd(&machine->complaints);
	machine_free(machine);
	machine->pid = -1;
}

void machine_end(struct machine *machine)
{
	if (machine->pid > 0) {
		machine_stop(machine);
		spawn_wait(machine->pid);
	}
	release(machine);
}

/* QEMU may warn of something else before it says why it failed. */
static void add_complaint(int complaints, struct error *err)
{
	char text[COMPLAINTS_SIZE + 1] = "";

	if (recv(complaints, text, COMPLAINTS_SIZE, MSG_DONTWAIT) <= 0)
		return;
	for (char *rest = text, *line; (line = strsep(&rest, "\n"));) {
		if (*line && !strstr(line, ": warning: ")) {
			error_set(err, err->code, "%s: %.*s", err->message, COMPLAINT_SIZE, line);
			return;
		}
	}
}

int machine_abandon(struct machine *machine, struct error *err)
{
	if (machine->pid > 0) {
		machine_stop(machine);
		if (spawn_wait(machine->pid) == 128 + SIGSYS)
			error_set(err, EIO,
				  "the VMM was killed for a system call that its jail forbids");
		add_complaint(machine->complaints, err);
	}
	release(machine);
	return -err->code;
}

int machine_reopen_to_read(int fd, struct error *err)
{
	autofree char *path = xasprintf("/proc/self/fd/%d", fd);
	int copy = open(path, O_RDONLY | O_CLOEXEC);

	return copy < 0 ? error_sys(err, "cannot open a file again for the VMM") : copy;
}

void machine_kernel_line(const struct machine_config *config, unsigned slots, struct buf *line)
{
	/* A triple fault is the one way to stop that needs no device. */
	buf_add_text(line, "console=hvc0 quiet reboot=t panic=-1 no_timer_check");
	/* The emulator shows the host's counter, and calibrating it against an emulated timer
	 * fails. */
	if (config->emulated)
		buf_printf(line, " tsc=reliable tsc_early_khz=%" PRIu64, x86_tsc_khz());
	for (unsigned slot = 0; slot < slots; slot++)
		buf_printf(line, " virtio_mmio.device=%u@%#x:%u", LAYOUT_MMIO_SIZE,
			   LAYOUT_MMIO_BASE + slot * LAYOUT_MMIO_SIZE, LAYOUT_FIRST_IRQ + slot);
}

/* Talking to the VMM */

void machine_begin_exchange(struct machine *machine)
{
	machine->own->deadline_ms = loop_now() + MACHINE_PATIENCE_MS;
}

static int await(struct machine *machine, int socket, short events, int other, struct error *err)
{
	struct pollfd fds[] = { { socket, events }, { other, POLLIN } };

	for (uint64_t now; (now = loop_now()) < machine->own->deadline_ms;)
		if (poll(fds, ARRAY_LEN(fds), (int)(machine->own->deadline_ms - now)) > 0)
			return 0;
	return error_set(err, ETIMEDOUT, "the VMM did not answer within %d seconds",
			 MACHINE_PATIENCE_MS / 1000);
}

int machine_await(struct machine *machine, int other, struct error *err)
{
	return await(machine, machine->own->control, POLLIN, other, err);
}

int machine_send(struct machine *machine, const void *data, size_t size, struct error *err)
{
	return machine_send_to(machine, machine->own->control, data, size, err);
}

int machine_send_to(struct machine *machine, int socket, const void *data, size_t size,
		    struct error *err)
{
	for (size_t done = 0; done < size;) {
		ssize_t count = send(socket, (const char *)data + done, size - done,
				     MSG_DONTWAIT | MSG_NOSIGNAL);

		if (count < 0 && errno != EAGAIN)
			return error_set(err, EPIPE, "the VMM has ended");
		if (count < 0 && await(machine, socket, POLLOUT, -1, err) < 0)
			return -err->code;
		done += MAX(count, 0);
	}
	return 0;
}

int machine_send_fd(int socket, char byte, int fd, struct error *err)
{
	union {
		struct cmsghdr header;
		char space[CMSG_SPACE(sizeof fd)];
	} control = { .space = { 0 } };
	const struct msghdr message = { .msg_iov = &(struct iovec){ &byte, 1 },
					.msg_iovlen = 1,
					.msg_control = &control,
					.msg_controllen = sizeof control };

	control.header = (struct cmsghdr){ CMSG_LEN(sizeof fd), SOL_SOCKET, SCM_RIGHTS };
	memcpy(control.space + CMSG_LEN(0), &fd, sizeof fd);
	if (sendmsg(socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL) < 0)
		return error_sys(err, "cannot pass a descriptor to the VMM");
	return 0;
}

int machine_receive(struct machine *machine, void *data, size_t size, struct error *err)
{
	return machine_receive_from(machine, machine->own->control, data, size, err);
}

int machine_receive_from(struct machine *machine, int socket, void *data, size_t size,
			 struct error *err)
{
	for (size_t done = 0; done < size;) {
		if (await(machine, socket, POLLIN, -1, err) < 0)
			return -err->code;

		ssize_t count = recv(socket, (char *)data + done, size - done, MSG_DONTWAIT);
		if (count == 0 || (count < 0 && errno != EAGAIN))
			return error_set(err, EPIPE, "the VMM has ended");
		done += MAX(count, 0);
	}
	return 0;
}

int machine_peek_link(const struct machine *machine, struct buf *unread, struct error *err)
{
	autoclose int theirs = pidfd_getfd(machine->pidfd, MACHINE_LINK_FD, 0);
	int size = 0;

	if (theirs < 0 || ioctl(theirs, FIONREAD, &size) < 0)
		return error_sys(err, "cannot look into the VMM's end of the link");
	errno = EPROTO;
	if (size < 0 || size > WIRE_MAX_REQUEST ||
	    (size > 0 &&
	     recv(theirs, buf_reserve(unread, size), size, MSG_PEEK | MSG_DONTWAIT) != size))
		return error_sys(err, "cannot read the VMM's end of the link");
	buf_commit(unread, size);
	return 0;
}

/* Signals */

int machine_pause(struct machine *machine, struct error *err)
{
	siginfo_t info = { 0 };

	if (pidfd_send_signal(machine->pidfd, SIGSTOP, NULL, 0) < 0)
		return error_sys(err, "cannot pause the VMM");
	for (int waited = 0; waited < PAUSE_PATIENCE_US; waited += PAUSE_POLL_US) {
		if (waitid(P_PIDFD, machine->pidfd, &info, WSTOPPED | WEXITED | WNOHANG | WNOWAIT) <
		    0)
			return error_sys(err, "cannot pause the VMM");
		if (info.si_pid && info.si_code != CLD_STOPPED)
			return error_set(err, ESRCH, "cannot pause the VMM: it has ended");
		if (info.si_pid)
			break;
		usleep(PAUSE_POLL_US);
	}
	return 0;
}

int machine_continue(struct machine *machine, struct error *err)
{
	if (pidfd_send_signal(machine->pidfd, SIGCONT, NULL, 0) < 0)
		return error_sys(err, "cannot resume the VMM");
	return 0;
}

void machine_stop(const struct machine *machine)
{
	pidfd_send_signal(machine->pidfd, SIGKILL, NULL, 0);
}
