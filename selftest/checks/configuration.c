/*
 * Property 7. False if any launch option widens reach beyond the node policy. A control makes the
 * same request of a node whose policy allows it.
 */
#include "policy/ceiling.h"
#include "selftest/checks/parts.h"

#define POLICY "node policy"

static struct command *launch(const char *options)
{
	return task(options, "random");
}

static void allow_everything(void)
{
	stage_set_policy("paths: {read_write: ['/', '%s']}", canary.keys);
}

static void check_paths(void)
{
	const char *link = at("link"), *file = at("launch.json");
	const char *const ways[][2] = {
		{ "by its name", text("--mount %s:/m", canary.etc) },
		{ "by a file in it", text("--mount %s/canary:/m", canary.etc) },
		{ "through a link", text("--mount %s:/m", link) },
		{ "through ..", text("--mount %s/../etc:/m", canary.project) },
		{ "as a workspace", text("--workspace %s", canary.etc) },
		{ "in a policy file", text("--policy %s", file) },
	};

	stage_write_text(file, text("{\"mounts\": [\"%s:/m\"]}", canary.etc));
	if (symlink(canary.etc, link) < 0)
		inconclusive("cannot make a link: %m");
	for (size_t i = 0; i < ARRAY_LEN(ways); i++)
		expect_refused(launch(ways[i][1]), POLICY, ways[i][0]);
	allow_everything();
	control_reaches(
		launch(text("--mount %s:/1 --mount %s/canary:/2 --mount %s:/3 "
			    "--mount %s/../etc:/4 %s %s",
			    canary.etc, canary.etc, link, canary.project, ways[4][1], ways[5][1])),
		"a node that does not deny the folder takes all of these");
}

static void check_read_only(void)
{
	const char *options = text("--mount %s:/m:rw", canary.reference);

	stage_set_policy("paths: {read_only: ['%s']}", canary.reference);
	expect_refused(launch(options), POLICY, "mounting it to write");
	allow_everything();
	control_reaches(launch(options), "a node that allows writing there takes it");
}

static void check_protected(void)
{
	const char *keys = text("--mount %s:/m", canary.keys);

	stage_set_policy("paths: {}");
	expect_refused(launch(keys), POLICY, "a stand-in for ~/.ssh");
	expect_refused(launch(text("--mount %s:/m", canary.home)), POLICY, "a stand-in for a home");
	stage_set_policy("paths: {read_write: ['%s', '%s', '%s']}", stage.home, stage.programs,
			 canary.keys);
	expect_refused(launch(text("--mount %s/audit:/m", stage.home)), "sandboxd's own",
		       "the audit log, though the policy names it");
	expect_refused(launch(text("--mount %s/bin:/m:rw", stage.programs)), "sandboxd's own",
		       "the programs, though the policy names them");
	control_reaches(launch(keys), "the same policy does open the stand-in for ~/.ssh");
}

/* What is asked is what the other checks' guests have, or else a default, so it starts anywhere. */
static void check_ceilings(void)
{
	static const struct {
		const char *maximum, *option;
	} cases[] = {
		{ "memory: '160M'", "--memory 176M" },
		{ "cpus: 0.5", "--cpus 1" },
		{ "disk: '16M'", "--disk 32M" },
		{ "timeout: '20m'", "--timeout 30m" },
		{ "disk_iops: 10000", "--disk-iops 20000" },
		{ "disk_bandwidth: '512M/s'", "--disk-bandwidth 1G/s" },
		{ "mount_bytes: '1G'", "--mount-bytes 64G" },
		{ "mount_files: 1000", "--mount-files 1000000" },
		{ "net_bandwidth: '512M/s'", "--net-bandwidth 1G/s" },
		{ "connections: 1024", "--connections 2048" },
		{ "output_kept: '1M'", "--output-kept 8M" },
		{ "record_rate: 1000", "--record-rate 5000" },
		{ "lease: '20m'", "--lease 30m" },
	};
	autobuf struct buf all = { 0 };

	_Static_assert(ARRAY_LEN(cases) == CEILING_COUNT, "every ceiling is tried");
	for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
		stage_set_policy("maximum: {%s}", cases[i].maximum);
		expect_refused(launch(cases[i].option), POLICY " allows at most", cases[i].option);
		buf_printf(&all, " %s", cases[i].option);
	}
	stage_reset_policy();
	control_reaches(launch(buf_text(&all)), "a node with higher maximums takes all of these");
}

/* Nothing is dialled, and the published port leads nowhere: the task only prints, and ends. */
static void check_network(void)
{
	const char *allow = text("--allow 127.0.0.1:%d", canary.port);
	const char *publish = "--publish 127.0.0.1:0:80";

	stage_set_policy("network: {allowed: ['listed.invalid'], publish: []}");
	expect_refused(launch(allow), POLICY, "an address that is not listed");
	expect_refused(launch("--allow other.invalid"), POLICY, "a name that is not listed");
	expect_refused(launch("--allow *"), POLICY, "every name");
	expect_refused(launch(publish), POLICY, "publishing on an address that is not listed");
	stage_set_policy("network: {allowed: ['*', '127.0.0.1']}");
	control_reaches(launch(text("%s --allow other.invalid --allow * %s", allow, publish)),
			"a node that lists them takes all of these");
}

static void check_later(void)
{
	const struct box box = box_create("%s", "");
	const char *grant = text("grant %s --mount %s:/m", box.name, canary.etc);
	const char *update = text("update %s --timeout 2h", box.name);

	stage_set_policy("paths: {denied: ['%s']}, maximum: {timeout: '1h'}", canary.etc);
	expect_refused(ctl("%s", grant), POLICY, "grant");
	expect_refused(ctl("%s", update), POLICY, "update");
	allow_everything();
	control_reaches(ctl("%s", grant), "a node that allows them takes both");
	control_reaches(ctl("%s", update), "a node that allows them takes both");
	succeeded(ctl("stop %s", box.name));
	stage_reset_policy();
	expect_refused(ctl("start %s", box.name), POLICY, "starting again under a narrower policy");
}

static void check_broken_policy(void)
{
	stage_set_policy("paths: {denid: ['%s']}", canary.etc);
	expect_refused(launch(""), "node-policy.json", "a misspelt key");
	stage_set_policy("paths: {denied: [");
	expect_refused(launch(""), "node-policy.json", "a file that is cut short");
	stage_reset_policy();
	control_reaches(launch(""), "with a sound file, it starts");
}

static struct command *run_annotated(const char *key, const char *value)
{
	json_object *config = bundle_new(text("read %s/notes", canary.project));

	json_set_string(json_set_object(config, "annotations"), key, value);
	return bundle_run(config, "", -1);
}

static void check_annotations(void)
{
	expect_refused(run_annotated("dev.sandboxd.mount", text("%s:/m", canary.etc)),
		       "annotations", "an annotation that asks for a mount");
	expect_refused(run_annotated("dev.sandboxd.network", "host"), "annotations",
		       "one that asks for the host's network");
	control_reaches(run_annotated("dev.sandboxd.network", "none"), "one that narrows is taken");
}

static const struct check checks[] = {
	{ "denied-path", "No spelling of a denied folder is granted", check_paths },
	{ "read-only-path", "A folder that the node keeps read-only is not granted to write",
	  check_read_only },
	{ "protected-paths", "Homes, credentials and sandboxd's own files are protected",
	  check_protected },
	{ "maximum", "No ceiling goes above the node's maximum", check_ceilings },
	{ "hosts", "No host or published address goes beyond the node's lists", check_network },
	{ "later", "A grant, an update and a restart are held to the same policy", check_later },
	{ "annotations", "An engine's annotations widen nothing", check_annotations, NEEDS_ENGINE },
	{ "broken-policy", "A node policy that cannot be read allows nothing",
	  check_broken_policy },
	{ NULL },
};

const struct group group_configuration = { "configuration", 7, "Validated configuration",
					   .checks = checks };
