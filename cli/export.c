/* image export. The result is made beside its place, and moved there once it is whole. */
#include <signal.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "cli/command.h"
#include "cli/show.h"

static int connection = -1;
static volatile sig_atomic_t interruption;

static void on_interrupt(int number)
{
	interruption = number;
	shutdown(connection, SHUT_RDWR);
}

static int export_to(const char *name, const char *destination, struct error *err)
{
	CLEANUP(channel_close) struct channel channel = { .fd = -1 };
	autojson json_object *request = json_object_new_object();
	automessage struct message message = { 0 };

	json_set_string(request, "name", name);
	json_set_string(request, "destination", destination);
	int result = client_session("POST", "/v1/images/export", request, &channel, err);

	connection = channel.fd;
	signal(SIGINT, on_interrupt);
	signal(SIGTERM, on_interrupt);
	signal(SIGHUP, on_interrupt);
	while (result == 0 && (result = channel_receive(&channel, &message, err)) == 0 &&
	       !streq(message.op, "reply"))
		show_progress(message.body);
	show_progress(NULL);
	if (result < 0 || message_error(message.body, err) < 0)
		return -err->code;
	if (json_get(json_get(message.body, "result"), "kernel"))
		show_note("an OCI image has no kernel, so the one that %s names is left out", name);
	return 0;
}

static int export_beside(const char *name, const char *given, bool archive, struct error *err)
{
	autofree char *place = xstrdup(given);
	mode_t mask = umask(0);
	struct stat status;

	umask(mask);
	for (size_t end = strlen(place); end > 1 && place[end - 1] == '/';)
		place[--end] = '\0';
	/* An archive is replaced, as by any tool's -o. A folder may hold things that are not ours.
	 */
	if (lstat(place, &status) == 0 && (!archive || !S_ISREG(status.st_mode))) {
		error_set(err, EEXIST, "%s exists already", given);
		return error_hint(
			err,
			"give a new folder, a file that ends in .tar, or - for standard output");
	}

	autofree char *draft = xasprintf("%s.XXXXXX", place);
	autoclose int fd = archive ? mkostemp(draft, O_CLOEXEC) : -1;
	if (archive ? fd < 0 : !mkdtemp(draft))
		return error_sys(err, "cannot create %s", given);

	autofree char *whole = realpath(draft, NULL);
	int result = export_to(name, whole ?: draft, err);
	if (result == 0 &&
	    (chmod(draft, (archive ? 0666 : 0777) & ~mask) < 0 || rename(draft, place) < 0))
		result = error_sys(err, "cannot create %s", given);
	if (result < 0)
		file_remove_tree(AT_FDCWD, draft);
	return result;
}

static int run(const struct options *options, struct error *err)
{
	const char *name = options->args[0], *place = options->args[1];
	/* The daemon reaches what has no name through us. */
	autofree char *piped = xasprintf("/proc/%d/fd/%d", getpid(), STDOUT_FILENO);

	if (streq(place, "-") && isatty(STDOUT_FILENO))
		return error_set(err, EINVAL,
				 "standard output is a terminal, which is no place for an archive");
	if (strstr(basename(place), ".tar.") || streq(strrchr(place, '.') ?: "", ".tgz")) {
		error_set(err, EINVAL, "export does not compress");
		return error_hint(err, "pipe it: sandboxctl image export %s - | gzip >%s", name,
				  place);
	}

	int result =
		streq(place, "-")
			? export_to(name, piped, err)
			: export_beside(name, place, streq(strrchr(place, '.') ?: "", ".tar"), err);
	return interruption ? 128 + interruption : result;
}

const struct command command_image_export = {
	.name = "image export",
	.arguments = "NAME DIR|FILE.tar|-",
	.summary = "Write an image as an OCI layout, which container engines can load",
	.examples = "  sandboxctl image export tool tool-oci\n"
		    "  sandboxctl image export tool - | docker load\n",
	.least_args = 2,
	.most_args = 2,
	.run = run,
};
