#include "selftest/stage.h"

#include <glob.h>
#include <libgen.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/sendfile.h>
#include <sys/stat.h>

#include "common/cgroup.h"
#include "common/strv.h"
#include "images/digest.h"
#include "selftest/canary.h"
#include "selftest/command.h"
#include "selftest/keeper.h"

struct stage stage;
static struct host_settings settings;
static bool keeps_spare;

int stage_choose_vmm(struct error *err)
{
	CLEANUP(home_free) struct home home = { 0 };

	if (home_find(&home, err) < 0 || host_load_settings(&home, &settings, err) < 0)
		return -err->code;
	free(take(settings.registry));
	return host_choose_vmm(&settings, &stage.vmm, err);
}

static int create(const char *path, mode_t mode)
{
	struct error err;
	autoclose int folder = file_make_folder(AT_FDCWD, dirname(text("%s", path)), 0755, &err);

	return folder < 0 ? -1 : open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, mode);
}

void stage_write(const char *path, const void *data, size_t size)
{
	autoclose int fd = create(path, 0644);

	if (fd < 0 || file_write_all(fd, data, size) < 0)
		inconclusive("cannot write %s: %m", path);
}

void stage_write_text(const char *path, const char *content)
{
	stage_write(path, content, strlen(content));
}

/* Never a link, or a broken guard could change the original. */
void stage_copy(const char *from, const char *to)
{
	autoclose int source = open(from, O_RDONLY | O_CLOEXEC);
	autoclose int copy = source < 0 ? -1 : create(to, 0755);
	ssize_t count = -1;

	while (copy >= 0 && (count = sendfile(copy, source, NULL, GIB)) > 0)
		;
	if (count < 0)
		inconclusive("cannot copy %s to %s: %m", from, to);
}

void stage_set_policy(const char *format, ...)
{
	char *members;
	va_list args;

	va_start(args, format);
	if (vasprintf(&members, format, args) < 0)
		abort();
	va_end(args);
	stage_write_text(at("home/node-policy.json"),
			 text("{version: 1, start: {spares: %d}, %s}\n", keeps_spare,
			      (char *)keep(members)));
}

void stage_keep_spare(bool keeps)
{
	keeps_spare = keeps;
	stage_reset_policy();
}

void stage_reset_policy(void)
{
	stage_set_policy("paths: {denied: ['%s']}, network: {allowed: ['127.0.0.1']}", canary.etc);
}

static const char *installed(const char *relative)
{
	return keep(home_installed(relative));
}

static void copy_programs(void)
{
	static const char *const commands[] = { "bin/sandboxctl", "bin/sandboxd",
						"bin/sandbox-runtime" };
	autodir DIR *helpers = file_list(AT_FDCWD, installed("lib/sandboxd/."));
	autostrv char **paths = NULL;

	for (size_t i = 0; i < ARRAY_LEN(commands); i++)
		strv_add(&paths, commands[i]);
	for (const struct dirent *entry; helpers && (entry = file_next(helpers));)
		if (entry->d_type != DT_DIR && !strstr(entry->d_name, "selftest") &&
		    !strstr(entry->d_name, "minimal"))
			strv_addf(&paths, "lib/sandboxd/%s", entry->d_name);
	STRV_FOREACH(path, paths)
		stage_copy(installed(*path), text("%s/%s", stage.programs, *path));
}

void stage_note_cgroup(const char *name)
{
	CLEANUP(cgroup_free) struct cgroup cgroup = { 0 };
	json_object *note = keep_json("{\"version\": 1}");
	struct error err;

	cgroup_locate(name, &cgroup, &err);
	json_set_strv(note, "cgroups", cgroup.folders);
	stage_write_text(text("%s/selftest/%s/" KEEPER_CGROUPS, stage.home, name), json_text(note));
}

bool stage_await_template(void)
{
	const char *pattern = at("home/templates/*.json");
	glob_t found;

	if (!eventually(glob(pattern, 0, NULL, &found) == 0))
		return false;
	globfree(&found);
	return true;
}

/* In the "newc" format, which the kernel unpacks. */
static void add_to_archive(struct buf *archive, const char *name, const struct buf *content)
{
	const unsigned fields[13] = {
		[1] = S_IFREG | 0755, [4] = 1, [6] = content->length, [11] = strlen(name) + 1
	};

	buf_add_text(archive, "070701");
	for (size_t i = 0; i < ARRAY_LEN(fields); i++)
		buf_printf(archive, "%08X", fields[i]);
	buf_add(archive, name, strlen(name) + 1);
	buf_add(archive, "\0\0\0", -archive->length % 4);
	buf_add(archive, content->data, content->length);
	buf_add(archive, "\0\0\0", -archive->length % 4);
}

/* The kernel is still held to the hash that was installed with it. */
static int install_init(struct error *err)
{
	autobuf struct buf init = { 0 }, archive = { 0 };
	autojson json_object *manifest = NULL;
	struct digest_state hash = { 0 };

	if (file_read(AT_FDCWD, installed("lib/sandboxd/selftest-init"), 64 * MIB, &init, err) <
		    0 ||
	    json_load(AT_FDCWD, installed("lib/sandboxd/guest.json"), MIB, &manifest, err) < 0)
		return error_hint(err, "build or install sandboxd again");
	add_to_archive(&archive, "init", &init);
	add_to_archive(&archive, "TRAILER!!!", &(struct buf){ 0 });
	digest_add(&hash, archive.data, archive.length);
	json_set_string(manifest, "init.cpio", digest_finish(&hash).text);
	stage_write(at("programs/lib/sandboxd/init.cpio"), archive.data, archive.length);
	stage_write_text(at("programs/lib/sandboxd/guest.json"), json_text(manifest));
	return 0;
}

static int make_home(struct error *err)
{
	const struct home home = { stage.home, stage.home, stage.home };

	unsetenv("XDG_STATE_HOME");
	unsetenv("XDG_CONFIG_HOME");
	if (setenv("SANDBOXD_HOME", stage.home, 1) < 0 || setenv("HOME", canary.home, 1) < 0 ||
	    setenv("TMPDIR", stage.folder, 1) < 0 || host_save_settings(&home, &settings, err) < 0)
		return error_sys(err, "cannot make a home in %s", stage.folder);
	stage_reset_policy();

	/* As daemon/start/maker.c names it. A sandbox's own is noted by its shim. */
	const struct digest digest = digest_of(stage.home, strlen(stage.home));
	stage_note_cgroup(text("sandboxd-template-%.12s", digest_hex(&digest)));
	return 0;
}

int stage_build(const char *folder, struct error *err)
{
	stage.folder = folder;
	stage.home = xasprintf("%s/home", folder);
	stage.programs = xasprintf("%s/programs", folder);
	umask(022);
	/* Were it closed to a jail's uid, that alone would keep a probe from the canaries. */
	if (chmod(folder, 0711) < 0 || chdir(folder) < 0)
		return error_sys(err, "cannot enter %s", folder);

	copy_programs();
	stage_copy(installed("lib/sandboxd/selftest-probe"), at("image/probe"));
	stage_write_text(at("image/shared"), "Every guest of this image reads this file.\n");
	if (install_init(err) < 0 || canary_start(err) < 0 || make_home(err) < 0 ||
	    command_prepare(err) < 0 || finding_discard(err) < 0)
		return -err->code;
	if (succeeded(ctl("image import %s " STAGE_IMAGE, at("image"))) &&
	    succeeded(ctl("run " SMALL " " STAGE_IMAGE " /probe random")))
		stage_await_template();
	return finding_discard(err);
}
