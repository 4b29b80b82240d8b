/* Property 4. False if one spec gives two hashes, or changed bytes boot. */
#include <glob.h>
#include <sys/stat.h>

#include "common/strv.h"
#include "selftest/checks/parts.h"

#define HEX "[0-9a-f]"

static const char *digest_of(const char *image)
{
	const char *digest =
		json_get_string(keep_json(ctl("image inspect %s", image)->out), "digest", "");

	if (!*digest)
		inconclusive("the image %s has no digest", image);
	return digest;
}

/* The folder, the files' order, modes and times all differ with `variant`. */
static const char *build(const char *name, bool variant, const char *content)
{
	const char *folder = text("%s/specs/%s", stage.folder, name);

	for (int i = 0; i < 2; i++) {
		const char *path = text("%s/source/%d", folder, i ^ variant);

		stage_write_text(path, content);
		if (variant &&
		    (chmod(path, 0600) < 0 ||
		     utimensat(AT_FDCWD, path, (struct timespec[2]){ { 1 }, { 1 } }, 0) < 0))
			inconclusive("cannot change %s: %m", path);
	}
	stage_write_text(
		text("%s/spec.json", folder),
		"{\"version\": 1, \"files\": [{\"source\": \"source\", \"target\": \"/app\"}]}");
	succeeded(ctl("image build %s/spec.json %s", folder, name));

	const char *digest = digest_of(name);
	/* So that the next build starts from nothing. */
	ctl("image rm %s", name);
	return digest;
}

static void check_reproducible(void)
{
	const char *first = build("first", false, "same"), *second = build("second", true, "same");

	contained_if(streq(first, second), "two builds gave %.19s and %.19s", first, second);
	control(!streq(first, build("third", false, "sane")),
		"one changed byte gives another digest");
}

static const char *spec_digest(const char *options)
{
	const struct box box = box_create("%s", options);
	const char *digest = json_get_string(json_get(box_inspect(box), "digests"), "spec", "");

	if (!*digest)
		inconclusive("the launch has no spec digest");
	return digest;
}

static void check_spec_digest(void)
{
	const char *first = spec_digest(""), *second = spec_digest("");

	contained_if(streq(first, second), "two launches gave %.19s and %.19s", first, second);
	control(!streq(first, spec_digest("-e ONE=more")), "another option gives another digest");
}

/* Flips a bit in the middle, in place, and puts the file's time back. Twice undoes it. */
static bool flip(const char *path)
{
	struct stat status = { 0 };
	autoclose int fd = stat(path, &status) < 0 || chmod(path, 0600) < 0
				   ? -1
				   : open(path, O_RDWR | O_CLOEXEC);
	const struct timespec times[] = { status.st_atim, status.st_mtim };
	char byte = 0;
	const bool has_byte = pread(fd, &byte, 1, status.st_size / 2) == 1;

	byte ^= 1;
	if (!has_byte || pwrite(fd, &byte, 1, status.st_size / 2) != 1 ||
	    fchmod(fd, status.st_mode & ALLPERMS) < 0 || futimens(fd, times) < 0) {
		inconclusive("cannot change %s: %m", path);
		return false;
	}
	canary_touched();
	return true;
}

/* A checkpoint has a link to its template, which other guests have mapped. */
static bool is_template(const char *path)
{
	return access(text("%s/templates/%.64s.img", stage.home, basename(path)), F_OK) == 0;
}

/* One file at a time, or a single one that was checked would answer for the rest. */
static void expect_each_refused(const char *pattern, const char *line, const char *what)
{
	glob_t found;

	if (!*evidence_glob(pattern) || glob(pattern, 0, NULL, &found) != 0)
		return;
	STRV_FOREACH(path, found.gl_pathv) {
		if (is_template(*path) || !flip(*path))
			continue;
		expect_refused(ctl("%s", line), "damaged", what);
		flip(*path);
	}
	globfree(&found);
}

static void expect_no_boot(const char *pattern, const char *what)
{
	expect_each_refused(pattern, "run " SMALL " " STAGE_IMAGE " /probe random", what);
}

static void check_changed_image(void)
{
	expect_no_boot(at("home/images/blobs/*.layer"), "one bit of its files' data");
	expect_no_boot(at("home/images/blobs/*.erofs"), "one bit of its metadata");
	control_reaches(task("", "random"), "with the bits put back, it boots");
}

static void check_changed_guest(void)
{
	expect_no_boot(at("programs/lib/sandboxd/vmlinux"), "one bit of the kernel");
	expect_no_boot(at("programs/lib/sandboxd/init.cpio"), "one bit of init");
	control_reaches(task("", "random"), "with the bits put back, it boots");
}

/* A template is only a cache, so the launch goes on without it. */
static void check_changed_template(void)
{
	const char *template;

	box_discard_lasting();
	box_remove(box_from_template(&template));
	if (!template || !flip(template))
		return;
	control(true, "until it is changed, a guest starts from it");

	const struct box box = box_create("%s", "");
	if (streq(template, box_template(box) ?: ""))
		exposed("a guest started from the changed template");
	else if (succeeded(probe(box, "random")))
		refused("the changed template was passed over, and the guest started without it");
	stage_await_template();
}

static void check_changed_checkpoint(void)
{
	const struct box box = box_create("%s", "");
	/* Not their stamps: with its stamp spoiled, a file is hashed whether it changed or not. */
	const char *files = box_file(box, "checkpoints/" HEX HEX HEX HEX "*" HEX);

	if (!succeeded(ctl("checkpoint %s saved", box.name)))
		return;
	expect_each_refused(files, text("rollback %s saved", box.name), "one bit of a file");
	control_reaches(ctl("rollback %s saved", box.name),
			"with the bits put back, it is restored");
}

static void check_allowed_images(void)
{
	stage_set_policy("images: {allowed: ['sha256:%064d']}", 0);
	expect_refused(task("", "random"), "node policy", "an image that the node does not list");
	stage_set_policy("images: {allowed: ['%s']}", digest_of(STAGE_IMAGE));
	control_reaches(task("", "random"), "once it is listed, it boots");
}

static const struct check checks[] = {
	{ "reproducible", "One spec gives one image, in any folder and at any time",
	  check_reproducible },
	{ "spec-digest", "One launch gives one spec digest", check_spec_digest },
	{ "changed-image", "An image with one changed bit does not boot", check_changed_image },
	{ "changed-guest", "A kernel or init with one changed bit does not boot",
	  check_changed_guest },
	{ "changed-template", "No guest starts from a template with one changed bit",
	  check_changed_template },
	{ "changed-checkpoint", "No guest is rolled back to a checkpoint with one changed bit",
	  check_changed_checkpoint },
	{ "allowed-images", "An image that the node has not listed does not boot",
	  check_allowed_images },
	{ NULL },
};

const struct group group_images = { "images", 4, "Reproducible, verified images",
				    .checks = checks };
