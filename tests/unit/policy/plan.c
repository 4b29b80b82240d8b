#include "policy/plan.h"
#include "common/strv.h"
#include "tests/unit/unit.h"

#define autoplan CLEANUP(plan_free)

/* Single quotes stand for double ones. */
static json_object *parse(const char *text)
{
	autofree char *copy = xstrdup(text);
	json_object *object = NULL;
	struct error err;

	for (char *quote; (quote = strchr(copy, '\''));)
		*quote = '"';
	assert_int_equal(json_parse(copy, strlen(copy), &object, &err), 0);
	return object;
}

static struct plan load(const char *text)
{
	autojson json_object *object = parse(text);
	struct plan plan = { 0 };
	struct error err;

	if (plan_from_json(object, &plan, &err) < 0)
		fail_msg("%s", err.message);
	return plan;
}

static void assert_words(char *const *words, const char *expected)
{
	autobuf struct buf joined = { 0 };

	STRV_FOREACH(word, words)
		buf_printf(&joined, "%s%s", joined.length ? " " : "", *word);
	assert_string_equal(buf_text(&joined), expected);
}

TEST(malformed_plans_are_refused)
{
	static const char *const cases[][2] = {
		{ "'engine':{'id':'a','root':'/r'}", "either" },
		{ "'privileged':true", "privileged" },
		{ "'name':'-a'", "valid name" },
		{ "'name':'a/b'", "valid name" },
		{ "'labels':['=a']", "NAME=value" },
		{ "'process':{'args':['']}", "empty" },
		{ "'process':{'env':['A']}", "NAME=value" },
		{ "'process':{'cwd':'a'}", "absolute" },
		{ "'process':{'user':'a:'}", "USER:GROUP" },
		{ "'process':{'groups':[4294967295]}", "group id" },
		{ "'process':{'umask':-1}", "out of range" },
		{ "'process':{'rows':65536}", "out of range" },
		{ "'process':{'capabilities':[0,0,0,0,0,0]}", "masks" },
		{ "'process':{'rlimits':[{'resource':-1,'soft':0,'hard':0}]}", "unknown" },
		{ "'process':{'rlimits':[{'resource':0,'soft':2,'hard':1}]}", "above" },
		{ "'guest':{'mounts':[{'target':'/a','type':'bind'}]}", "bind" },
		{ "'guest':{'mounts':[{'target':'a','type':'proc'}]}", "absolute" },
		{ "'guest':{'masked':['a']}", "absolute" },
		{ "'guest':{'seccomp':'00'}", "BPF" },
	};

	for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
		autofree char *text = xasprintf("{'image':'i',%s}", cases[i][0]);
		autojson json_object *object = parse(text);
		autoplan struct plan plan = { 0 };
		struct error err;

		assert_true(plan_from_json(object, &plan, &err) < 0);
		assert_contains(err.message, cases[i][1]);
	}
}

TEST(a_cgroup_stays_below_the_root)
{
	static const char *const refused[] = { "", "/", "..", "/a/../b", "a//b", "a/.", "a/" };
	struct error err;

	assert_int_equal(plan_check_cgroup("/a/..b", &err), 0);
	for (size_t i = 0; i < ARRAY_LEN(refused); i++)
		assert_int_equal(plan_check_cgroup(refused[i], &err), -EINVAL);
}

TEST(a_plan_survives_being_stored)
{
	autoplan struct plan plan =
		load("{'name':'n','image':'i','sealed':true,'process':{'args':['a'],'groups':[7],"
		     "'rlimits':[{'resource':7,'soft':1,'hard':18446744073709551615}]},"
		     "'guest':{'mounts':[{'target':'/t','type':'tmpfs','options':'ro'}]}}");
	autojson json_object *stored = plan_to_json(&plan);
	autoplan struct plan copy = load(json_text(stored));
	autojson json_object *again = plan_to_json(&copy);

	assert_true(json_object_equal(stored, again));
	assert_true(copy.sealed && copy.process.groups[0] == 7);
	assert_true(copy.process.rlimits[0].hard == UINT64_MAX);
	assert_string_equal(copy.guest.mounts[0].options, "ro");
}

TEST(the_image_supplies_defaults)
{
	static const char *const cases[][2] = {
		{ "{'image':'i'}", "entry cmd" },
		{ "{'image':'i','process':{'args':['mine']}}", "entry mine" },
		{ "{'image':'i','skip_entrypoint':true,'process':{'args':['mine']}}", "mine" },
		{ "{'image':'i','keep':true}", "" },
	};
	autojson json_object *config =
		parse("{'Entrypoint':['entry'],'Cmd':['cmd'],'Env':['PATH=/p','broken'],"
		      "'User':'u','WorkingDir':'w'}");
	struct error err;

	for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
		autoplan struct plan plan = load(cases[i][0]);

		assert_int_equal(plan_complete(&plan, config, &err), 0);
		assert_words(plan.process.args, cases[i][1]);
		assert_words(plan.process.env, "PATH=/p");
		assert_string_equal(plan.process.user, "u");
		assert_string_equal(plan.process.cwd, "/w");
	}
}

TEST(an_exec_gains_no_privilege)
{
	autoplan struct plan plan = load("{'image':'i','process':{'env':['PATH=/p','A=1'],"
					 "'capabilities':[5,4,4,0,0],'no_new_privileges':true}}");
	autoplan struct plan exec = load("{'image':'i','process':{'args':['a'],'env':['A=2']}}");
	struct error err;

	assert_int_equal(plan_complete_exec(&plan, &exec.process, &err), 0);
	assert_memory_equal(exec.process.capabilities, plan.process.capabilities,
			    sizeof plan.process.capabilities);
	assert_true(exec.process.no_new_privileges);
	assert_words(exec.process.env, "PATH=/p A=2");
}

TEST(the_spec_leaves_out_what_differs_between_launches)
{
	autoplan struct plan one = load("{'image':'i','name':'a','process':{'rows':1}}");
	autoplan struct plan two = load("{'image':'j','name':'b','guest':{'hostname':'b'}}");
	autoplan struct plan other = load("{'image':'i','process':{'env':['A=1']}}");
	autojson json_object *first = plan_to_spec(&one);
	autojson json_object *second = plan_to_spec(&two);
	autojson json_object *third = plan_to_spec(&other);

	assert_string_equal(json_text(first), json_text(second));
	assert_string_not_equal(json_text(first), json_text(third));
}

TEST(the_machine_fits_within_its_ceilings)
{
	struct plan_size size;
	struct error err;

	for (uint64_t memory = 128 * MIB; memory < 1024 * GIB; memory = memory * 3 + 1) {
		const struct ceilings ceilings = { .memory = memory, .millicpus = 1001 };

		assert_int_equal(plan_size_machine(&ceilings, true, &size, &err), 0);
		assert_in_range(size.guest_memory, memory / 3, memory - 64 * MIB);
		assert_int_equal(size.vcpus, 2);
	}
	assert_int_equal(plan_size_machine(&(struct ceilings){ .memory = 64 * MIB, .millicpus = 1 },
					   false, &size, &err),
			 -EINVAL);
	assert_contains(err.hint, "at least");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(malformed_plans_are_refused),
		cmocka_unit_test(a_cgroup_stays_below_the_root),
		cmocka_unit_test(a_plan_survives_being_stored),
		cmocka_unit_test(the_image_supplies_defaults),
		cmocka_unit_test(an_exec_gains_no_privilege),
		cmocka_unit_test(the_spec_leaves_out_what_differs_between_launches),
		cmocka_unit_test(the_machine_fits_within_its_ceilings),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
