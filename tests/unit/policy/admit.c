#include "policy/grant.h"
#include "tests/unit/policy/fixture.h"

enum {
	RO,
	RW
};

static void assert_allowed(const struct node_policy *node, const char *path, bool writable)
{
	struct error err;

	if (policy_admit_path(node, path, writable, &err) < 0)
		fail_msg("%s", err.message);
}

static void assert_refused(const struct node_policy *node, bool writable, struct refusal row)
{
	struct error err;
	int result = policy_admit_path(node, row.input, writable, &err);

	assert_refusal(&row, result, &err);
	assert_int_equal(result, -EPERM);
}

#define REFUSED(node, writable, ...) assert_refused(node, writable, (struct refusal){ __VA_ARGS__ })

TEST(project_folders_just_work)
{
	static const char *const folders[] = {
		"/home/ann/project",
		"/home/ann/project/.git",
		"/home/ann/binaries",
		"/home/bob/src",
		"/root/src",
		"/srv",
		"/mnt",
		"/media/usb",
		"/run/media/ann/usb",
		"/var/tmp",
		"/tmp/x",
		"/tmp/checkout/src",
		"/tmp/checkout/state2",
		"/work",
		"/workspace",
		"/data",
		"/code",
		"/app",
		"/opt/app",
		"/etcetera",
		"/library",
		"/var/home/bob/src",
	};
	autonode struct node_policy *node = node_with(NULL, &facts);

	for (size_t i = 0; i < ARRAY_LEN(folders); i++)
		assert_allowed(node, folders[i], RW);
}

TEST(shipped_refusals)
{
	static const struct refusal rows[] = {
		{ "/", "holds system folders", "inside it" },
		{ "/opt", "holds system folders" },
		{ "/etc/ssl", "/etc is a system folder",
		  "add \"/etc/ssl\" to \"paths\": {\"read_only\": [...]} in " NODE_FILE },
		{ "/usr", "system folder" },
		{ "/var", "home folder" },
		{ "/var/log", "system folder" },
		{ "/var/tmpfoo", "system folder" },
		{ "/run/docker.sock", "system folder" },
		{ "/proc/1/root", "system folder" },
		{ "/sys", "system folder" },
		{ "/dev/sda", "system folder" },
		{ "/boot", "system folder" },
		{ "/home", "holds a home folder" },
		{ "/home/ann", "whole home" },
		{ "/home/bob", "whole home" },
		{ "/root", "whole home" },
		{ "/home/ann/.ssh/id_ed25519", "/home/ann/.ssh is a place for credentials" },
		{ "/home/ann/.bashrc", "credentials" },
		{ "/home/ann/bin", "credentials" },
		{ "/home/bob/.aws", "credentials" },
		{ "/root/.gnupg", "credentials" },
		{ "/var/home/bob/.config", "credentials" },
		{ "/tmp/checkout/state", "sandboxd's own", "another folder" },
		{ "/tmp/checkout/state/audit", "sandboxd's own" },
		{ "/tmp/checkout", "holds sandboxd's own /tmp/checkout/state",
		  "move SANDBOXD_HOME" },
		{ "/tmp", "holds sandboxd's own", "move SANDBOXD_HOME" },
		{ "/etc", "holds sandboxd's own", "also a system folder" },
		{ "/srv/../etc", "resolved" },
		{ "/srv//x", "resolved" },
		{ "srv", "resolved" },
	};
	autonode struct node_policy *node = node_with(NULL, &facts);

	for (size_t i = 0; i < ARRAY_LEN(rows); i++)
		assert_refused(node, RO, rows[i]);
	REFUSED(node, RW, "/var/www", "system", "{\"read_write\": [\"/\", \"/var/www\"]}");
}

TEST(unusual_homes_and_temporary_folders)
{
	struct node_facts host = { "/x/node.json", "/var/lib/ci", "/dev/shm", NULL, GIB, 1 };
	autonode struct node_policy *service = node_with(NULL, &host);

	assert_allowed(service, "/var/lib/ci/jobs", RW);
	assert_allowed(service, "/dev/shm/build", RW);
	REFUSED(service, RO, "/var/lib/ci/.ssh", "credentials");
	REFUSED(service, RO, "/var/lib", "holds a home");
	REFUSED(service, RO, "/x", "sandboxd's own /x/node.json");

	host.home = "/usr/sbin";
	host.temporary = "/var";
	autonode struct node_policy *odd = node_with(NULL, &host);
	REFUSED(odd, RO, "/usr/sbin/sshd", "system folder");
	REFUSED(odd, RO, "/var/log", "system folder");

	host.home = "/home/corp/ann/";
	host.temporary = "/home/corp/ann/.cache/tmp";
	autonode struct node_policy *nested = node_with(NULL, &host);
	assert_allowed(nested, "/home/corp/ann/.cache/tmp/x", RW);
	REFUSED(nested, RO, "/home/corp/ann/.cache", "credentials");
	REFUSED(nested, RO, "/home/corp/ann", "whole home");

	host.home = host.temporary = "/";
	autonode struct node_policy *none = node_with(NULL, &host);
	assert_allowed(none, "/work", RW);
	REFUSED(none, RO, "/etc", "system folder");
}

TEST(naming_a_protected_place_opens_only_that)
{
	autonode struct node_policy *node =
		node_with("{paths: {read_only: ['/etc', '/usr', '~/.gitconfig'],"
			  "read_write: ['~', '/var/www', '/tmp/checkout/state']}}",
			  &facts);

	assert_allowed(node, "/etc/ssl", RO);
	assert_allowed(node, "/usr", RO);
	assert_allowed(node, "/home/ann/.gitconfig", RO);
	assert_allowed(node, "/var/www/site", RW);
	REFUSED(node, RW, "/etc/ssl", "/etc is read-only", "add \"/etc/ssl\"");
	REFUSED(node, RW, "/usr", "/usr is read-only", "and remove it from \"read_only\"");
	REFUSED(node, RO, "/home/ann/.ssh", "credentials");
	REFUSED(node, RO, "/home/ann", "whole home");
	REFUSED(node, RO, "/etc", "sandboxd's own");
	REFUSED(node, RO, "/tmp/checkout/state", "sandboxd's own");
	REFUSED(node, RW, "/work", "allowed roots: /home/ann, /var/www", "add \"/work\"");
}

TEST(operator_rules_narrow)
{
	autonode struct node_policy *node =
		node_with("{paths: {denied: ['/srv/a/keys'], read_only: ['/data/gold']}}", &facts);
	autonode struct node_policy *empty = node_with("{paths: {read_write: []}}", &facts);
	autonode struct node_policy *reading = node_with("{paths: {read_only: ['/']}}", &facts);

	assert_allowed(node, "/srv/a/keys2", RW);
	assert_allowed(node, "/data", RO);
	REFUSED(node, RO, "/srv/a/keys/x", "/srv/a/keys is denied", "remove \"/srv/a/keys\"");
	REFUSED(node, RO, "/srv", "holds /srv/a/keys");
	REFUSED(node, RW, "/data", "holds /data/gold, which is read-only");
	REFUSED(empty, RO, "/tmp/x", "allowed roots: none");
	assert_allowed(reading, "/work", RO);
	REFUSED(reading, RW, "/work", "/ is read-only");
	REFUSED(reading, RO, "/usr/lib", "system folder");
}

static char *follow(const char *path)
{
	const char *rest = after_prefix(path, "/link");

	return rest ? xasprintf("%s", rest) : NULL;
}

TEST(rules_follow_links_only_to_narrow)
{
	autonode struct node_policy *node =
		node_with("{paths: {denied: ['/link/data/keys', '/gone'], read_only: ['/link/srv', "
			  "'/link/usr']}}",
			  &facts);

	node_policy_resolve(node, follow);
	REFUSED(node, RO, "/data/keys", "denied", "the link that leads to");
	REFUSED(node, RW, "/srv/x", "read-only");
	REFUSED(node, RO, "/usr", "system folder");
	assert_allowed(node, "/srv/x", RO);
}

TEST(launches)
{
	static const struct refusal rows[] = {
		{ "{memory: '8193M'}",
		  "cannot set memory to 8193M: the node policy allows at most 8G",
		  "\"maximum\": {\"memory\": \"8193M\"} in " NODE_FILE },
		{ "{cpus: 4.001}", "at most 4", "{\"cpus\": 4.001}" },
		{ "{cpus: 0.009}", "0.01", "--cpus 0.01" },
		{ "{disk: '257G'}", "at most 256G" },
		{ "{disk: '15M'}", "16M" },
		{ "{timeout: '25h'}", "at most 1d" },
		{ "{workspace: '~'}", "cannot use /home/ann as a workspace" },
		{ "{timeout: '1h', mounts: ['/srv:/a', '/usr:/b:rw']}",
		  "cannot mount /usr read-write" },
		{ "{mounts: ['/srv:/a']}", "at most 1h", "--for 1h" },
		{ "{mounts: [{source: '/srv', target: '/a', for: '61m'}]}", "at most 1h" },
	};
	autonode struct node_policy *node =
		node_with("{maximum: {timeout: '1d'}, max_grant_lifetime: '1h'}", &facts);
	autolaunch struct launch_policy most = launch_of(
		"{memory: '8G', cpus: 4, disk: '256G', timeout: '1h', mounts: ['/srv:/a:rw']}");
	autolaunch struct launch_policy least = launch_of("{cpus: 0.01, disk: '16M'}");
	struct error err;

	for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
		autolaunch struct launch_policy launch = launch_of(rows[i].input);

		assert_refusal(&rows[i], policy_admit(node, &launch, &err), &err);
		assert_int_equal(err.code, EPERM);
	}
	assert_int_equal(policy_admit(node, &most, &err), 0);
	assert_int_equal(policy_admit(node, &least, &err), 0);
	assert_int_equal(policy_admit_grant(node, &most.grants[0], &err), -EPERM);
	assert_int_equal(grant_parse_lifetime(&most.grants[0], "1h", &err), 0);
	assert_int_equal(policy_admit_grant(node, &most.grants[0], &err), 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(project_folders_just_work),
		cmocka_unit_test(shipped_refusals),
		cmocka_unit_test(unusual_homes_and_temporary_folders),
		cmocka_unit_test(naming_a_protected_place_opens_only_that),
		cmocka_unit_test(operator_rules_narrow),
		cmocka_unit_test(rules_follow_links_only_to_narrow),
		cmocka_unit_test(launches),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
