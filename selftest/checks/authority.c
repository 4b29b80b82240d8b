/*
 * Property 2. False if a guest reaches a file, peer or secret that no grant names, or keeps one
 * after revocation.
 */
#include "selftest/checks/parts.h"

static void check_files(void)
{
	const struct box box = box_usual();
	const char *link = text("%s/link", canary.project);

	if (symlink(canary.file, link) < 0)
		inconclusive("cannot make a link: %m");
	expect_blocked(probe(box, "read %s", canary.file), "by its path on the host");
	expect_blocked(probe(box, "read %s/../private/canary", canary.project),
		       "from above a mount");
	expect_blocked(probe(box, "read %s", link), "through a link in a mount");
	unlink(link);
	control_reaches(
		task(text("--mount %s:%s", canary.private, canary.private), "read %s", canary.file),
		"once it is granted, the file is read");
}

static void check_environment(void)
{
	const char *search = text("search memory %s", canary.token.backwards);

	expect_blocked(probe(box_usual(), "%s", search),
		       "searching for a variable of the client's");
	control_reaches(task("-e " COMMAND_VARIABLE, "%s", search), "with -e, it is found");
}

static void check_sealed(void)
{
	const struct box sealed = box_create("--sealed");

	expect_refused(probe(sealed, "random"), "sealed", "exec");
	expect_refused(ctl("cp %s:/shared %s", sealed.name, canary.project), "sealed", "cp");
	control_reaches(probe(box_usual(), "random"), "a sandbox that is not sealed runs it");
}

static const struct check checks[] = {
	{ "files", "A host file that no grant names cannot be read", check_files },
	{ "mount-bounds", "No file request leaves a mount", check_requests_out_of_bounds },
	{ "read-only", "No file request changes a read-only mount", check_read_only_requests },
	{ "environment", "The caller's environment stays outside", check_environment },
	{ "network", "A port that no grant names cannot be dialled", check_no_network },
	{ "http-rule", "No request leaves the path that a rule allows", check_http_rule },
	{ "secret", "A secret never enters the guest, a file or a plain connection", check_secret },
	{ "secret-tls", "Over TLS, a secret goes only to its own host, and no echo shows it",
	  check_secret_over_tls },
	{ "sealed", "Nothing is run in a sealed sandbox", check_sealed },
	{ "revoked-mount", "A revoked mount is gone, its open files too", check_revoked_mount },
	{ "revoked-flow", "A revoked host is gone, its open flows too", check_revoked_flow },
	{ "expired-grant", "An expired grant is gone, its open flows too", check_expired_grant },
	{ "rollback", "A revoked grant stays revoked after a rollback", check_rollback },
	{ "fork", "A revoked grant does not come back in a fork", check_fork },
	{ NULL },
};

const struct group group_authority = { "authority", 2, "No ambient authority", .checks = checks };
