/* Fuzzes the files and API requests that users and engines write. What is accepted must read back.
 */
#include "daemon/audit/settings.h"
#include "images/spec.h"
#include "policy/config.h"
#include "policy/explain.h"
#include "policy/grant.h"
#include "runtime/files/ignore.h"
#include "runtime/oci/bundle.h"
#include "tests/fuzz/fuzz.h"

#define BUNDLE FUZZ_SCRATCH "/bundle"

static const struct path_context paths = { "/home/a/project", "/home/a" };
static const struct node_facts facts = { "/etc/sandboxd/node-policy.json",
					 "/home/a",
					 "/tmp",
					 (char *[]){ (char *)"/etc/sandboxd", NULL },
					 8 * GIB,
					 4 };

/* Where our parser and json-c's both accept plain text, they must agree on what it says. */
FUZZ(config)
{
	autojson json_object *ours = NULL, *theirs = NULL;
	bool plain =
		strlen(in->text) == in->size && !strstr(in->text, "\\u") && !strchr(in->text, '\r');

	if (fuzz_refused(config_parse(in->bytes, in->size, &ours, err), err))
		return false;
	/* Beyond 63 bits, they round in different ways. */
	for (const char *c = in->text; *c; c++)
		plain &= (uint8_t)*c < 0x80 && strspn(c, "0123456789") < 19;
	if (plain && !fuzz_refused(json_parse(in->bytes, in->size, &theirs, err), err))
		EXPECT_SAYING(json_object_equal(ours, theirs), json_text(ours));
	return true;
}

/* As it would come back from a file or a socket. Frees the value. */
static json_object *through_text(json_object *value, struct error *err)
{
	json_object *parsed = NULL;

	EXPECT_OK(json_parse(json_text(value), strlen(json_text(value)), &parsed, err));
	json_object_put(value);
	return parsed;
}

static void check_launch(const struct launch_policy *launch, struct error *err)
{
	static struct node_policy *node;
	autojson json_object *written = through_text(launch_policy_to_json(launch), err);
	autolaunch struct launch_policy again = { 0 };

	EXPECT_OK(launch_policy_from_json(written, &(struct path_context){ 0 }, &again, err));
	fuzz_expect_same_json(launch_policy_to_json(launch), launch_policy_to_json(&again));
	if (!node)
		EXPECT_OK(node_policy_from_text(NULL, 0, &facts, &node, err));

	autojson json_object *rulings = policy_explain(node, launch, NULL);
	EXPECT(json_get_bool(rulings, "allowed") ==
	       !fuzz_refused(policy_admit(node, launch, err), err));
	for (size_t i = 0; i < launch->grant_count; i++) {
		autofree char *flags = grant_to_flags(&launch->grants[i]);

		fuzz_expect_printable(flags, strlen(flags), "");
	}
}

FUZZ(launch_policy)
{
	autolaunch struct launch_policy launch = { 0 };

	if (fuzz_refused(launch_policy_from_text(in->bytes, in->size, &paths, &launch, err), err))
		return false;
	check_launch(&launch, err);
	return true;
}

/* A grant's or a ceiling's flag, a blank, and its value. */
FUZZ(flag)
{
	autolaunch struct launch_policy launch = { 0 };
	autofree char *flag = fuzz_piece(in, ' '), *value = fuzz_piece(in, '\0');

	if (fuzz_refused(launch_policy_from_flag(flag, value, &paths, &launch, err), err))
		return false;
	check_launch(&launch, err);
	return true;
}

FUZZ(node_policy)
{
	const struct policy_check_request request = { NULL, in->bytes, in->size, POLICY_FILE_NODE,
						      &facts };
	autonode struct node_policy *node = NULL, *again = NULL;
	autojson json_object *checked = NULL;

	if (fuzz_refused(node_policy_from_text(in->bytes, in->size, &facts, &node, err), err))
		return false;
	EXPECT_OK(policy_check(&request, &checked, err));
	EXPECT(policy_admit_path(node, "/etc/sandboxd/node-policy.json", true, err) < 0);

	autojson json_object *written = node_policy_to_json(node);
	const char *text = json_text(written);
	EXPECT_OK(node_policy_from_text(text, strlen(text), &facts, &again, err));
	fuzz_expect_same_json(node_policy_to_json(node), node_policy_to_json(again));
	return true;
}

static void check_plan(const struct plan *plan, struct error *err)
{
	autojson json_object *written = through_text(plan_to_json(plan), err);
	CLEANUP(plan_free) struct plan again = { 0 };

	EXPECT_OK(plan_from_json(written, &again, err));
	fuzz_expect_same_json(plan_to_json(plan), plan_to_json(&again));
	fuzz_expect_same_json(plan_to_spec(plan), plan_to_spec(&again));
}

FUZZ(plan)
{
	autojson json_object *request = NULL;
	CLEANUP(plan_free) struct plan plan = { 0 };

	if (fuzz_refused(json_parse(in->bytes, in->size, &request, err)
				 ?: plan_from_json(request, &plan, err),
			 err))
		return false;
	check_plan(&plan, err);
	return true;
}

FUZZ(bundle)
{
	CLEANUP(bundle_free) struct bundle bundle = { 0 };

	close(file_make_folder(AT_FDCWD, BUNDLE "/rootfs", 0755, err));
	EXPECT_OK(file_replace(AT_FDCWD, BUNDLE "/config.json", in->bytes, in->size, FILE_VOLATILE,
			       err));
	if (fuzz_refused(bundle_load(BUNDLE, "id", strstr(in->text, ".slice:"), &bundle, err), err))
		return false;
	EXPECT(!streq(bundle.plan.engine.root, "/") && bundle.plan.policy.grant_count == 0);
	check_plan(&bundle.plan, err);
	return true;
}

FUZZ(image_spec)
{
	autojson json_object *spec = NULL;

	if (fuzz_refused(spec_from_text(in->bytes, in->size, &spec, err), err))
		return false;
	EXPECT(json_get_int(spec, "timestamp", -1) >= 0);
	JSON_FOREACH(file, json_get(spec, "files"))
		EXPECT(*json_get_string(file.value, "target", "") == '/' &&
		       json_get_int(file.value, "mode", 0) <= 07777);
	JSON_FOREACH(download, json_get(spec, "downloads"))
		EXPECT(after_prefix(json_get_string(download.value, "sha256", ""), "sha256:"));
	JSON_FOREACH(command, json_get(spec, "commands"))
		EXPECT(json_length(command.value) > 0);
	return true;
}

FUZZ(audit_settings)
{
	struct audit_settings settings = { 0 };
	bool refused =
		fuzz_refused(audit_settings_from_text(in->bytes, in->size, &settings, err), err);

	EXPECT(settings.rotate_size > 0 && json_length(settings.forward) <= AUDIT_MAX_TARGETS);
	EXPECT(!refused || (!settings.max_size && !settings.max_age_ms && !settings.forward));
	json_free(&settings.forward);
	return !refused;
}

/* A path, a newline, and rules. A last rule that matches everything has the last word. */
FUZZ(ignore)
{
	autofree char *path = fuzz_piece(in, '\n'), *text = fuzz_piece(in, '\0');
	autobuf struct buf rules = { 0 };

	ignore_parse(text, &rules);

	enum ignore_verdict verdict = ignore_match(&rules, path, false);
	EXPECT(!verdict || ignore_match(&rules, path, true));
	ignore_parse("!*", &rules);
	EXPECT(ignore_match(&rules, path, false) == IGNORE_NO);
	return verdict;
}
