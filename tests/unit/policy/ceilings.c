#include "tests/unit/policy/fixture.h"

static int admit(const char *node_text, const char *launch_text, struct error *err)
{
	autonode struct node_policy *node = node_with(node_text, &facts);
	autolaunch struct launch_policy launch = launch_of(launch_text);

	return policy_admit(node, &launch, err);
}

TEST(rates_are_bytes_a_second)
{
	static const char *const same[] = {
		"10M", "10M/s", "10 MiB/s", "10MB/S", "10mb", "10240k"
	};
	static const char *const refused[] = { "10",     "10Mb/s", "10Mb", "10mb/s", "10Mbps",
					       "10Mbit", "10M/m",  "/s",   "0M/s",   "-1M" };
	struct error err;
	uint64_t rate;

	for (size_t i = 0; i < ARRAY_LEN(same); i++) {
		assert_int_equal(quantity_from_text(&quantity_rate, same[i], &rate, &err), 0);
		assert_int_equal(rate, 10 * MIB);
	}
	for (size_t i = 0; i < ARRAY_LEN(refused); i++)
		assert_int_equal(quantity_from_text(&quantity_rate, refused[i], &rate, &err),
				 -EINVAL);
}

TEST(every_ceiling_is_read_back_as_it_was_written)
{
	autolaunch struct launch_policy launch =
		launch_of("{memory: '1G', cpus: 0.25, disk: '1G', timeout: '1h', disk_iops: 1e3,"
			  "disk_bandwidth: '1.5M/s', mount_bytes: '1B', mount_files: 1000000000000,"
			  "net_bandwidth: '1K', connections: '7', output_kept: '1M', record_rate: "
			  "1, lease: '1m'}");
	autojson json_object *written = launch_policy_to_json(&launch);
	autolaunch struct launch_policy back = launch_of(json_text(written));

	assert_memory_equal(&launch.ceilings,
			    (&(struct ceilings){ GIB, 250, GIB, 3600000, 1000, 1536 * KIB, 1,
						 1000000000000, KIB, 7, MIB, 1, 60000 }),
			    sizeof(struct ceilings));
	assert_memory_equal(&launch.ceilings, &back.ceilings, sizeof(struct ceilings));
}

TEST(what_cannot_be_enforced_is_refused)
{
	static const struct refusal rows[] = {
		{ "{connections: 2049}", "the most that can be enforced is 2048", "or less" },
		{ "{output_kept: '1G'}", "the most that can be enforced is 64M", "--output-kept" },
		{ "{disk_iops: 9}", "the least that can be enforced is 10", "--disk-iops 10" },
		{ "{net_bandwidth: '1B/s'}", "the least", "--net-bandwidth 1K/s" },
		{ "{lease: '10ms'}", "the least", "--lease 1s" },
		{ "{record_rate: 101}", "allows at most 100", "\"record_rate\": 101" },
	};
	struct error err;

	for (size_t i = 0; i < ARRAY_LEN(rows); i++)
		assert_refusal(&rows[i],
			       admit("{maximum: {record_rate: 100}}", rows[i].input, &err), &err);
}

TEST(a_container_gets_only_the_cumulative_ceilings_that_were_set)
{
	static const struct {
		const char *node;
		uint64_t bytes, files;
	} rows[] = {
		{ "{}", 0, 0 },
		{ "{defaults: {mount_bytes: '1G'}}", GIB, 0 },
		{ "{maximum: {mount_files: 5}}", 0, 5 },
	};

	for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
		autonode struct node_policy *node = node_with(rows[i].node, &facts);
		struct ceilings ceilings = { 0 };

		node_policy_fill_engine_defaults(node, &ceilings);
		assert_int_equal(ceilings.mount_bytes, rows[i].bytes);
		assert_int_equal(ceilings.mount_files, rows[i].files);
		assert_int_equal(ceilings.memory, 512 * MIB);
	}
}

TEST(a_longer_timeout_cannot_stretch_a_grant)
{
	autonode struct node_policy *node = node_with("{max_grant_lifetime: '1h'}", &facts);
	autolaunch struct launch_policy launch = launch_of("{timeout: '1m', allow: ['a.example']}");
	struct error err;

	assert_int_equal(policy_admit_update(node, &launch,
					     &(struct ceilings){ .timeout_ms = 3600000 }, &err),
			 0);
	assert_int_equal(policy_admit_update(node, &launch,
					     &(struct ceilings){ .timeout_ms = 3600001 }, &err),
			 -EPERM);
	assert_contains(err.message, "last at most 1h");
}

TEST(a_claim_fits_or_waits_or_is_refused)
{
	static const struct {
		uint64_t used, held, wanted;
		int result;
	} rows[] = {
		{ 0, 0, 100, 0 },      { 60, 0, 40, 0 },         { 60, 0, 41, -EAGAIN },
		{ 0, 0, 101, -EPERM }, { 100, 30, 31, -EAGAIN }, { 90, 30, 40, 0 },
		{ 500, 200, 150, 0 },  { 500, 0, 1, -EAGAIN },   { 500, 0, 0, 0 },
	};
	const struct capacity capacity = { { { 100, 100, 100, 100 } } };
	struct error err;

	for (enum resource resource = 0; resource < RESOURCES; resource++) {
		for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
			struct claim used = { 0 }, held = { 0 }, wanted = { 0 };

			used.of[resource] = rows[i].used;
			held.of[resource] = rows[i].held;
			wanted.of[resource] = rows[i].wanted;
			assert_int_equal(capacity_check(&capacity, &used, &held, &wanted, &err),
					 rows[i].result);
			if (rows[i].result)
				assert_contains(err.message, capacity_keys[resource].name);
		}
	}
}

TEST(a_small_host_has_room_for_a_hundred_small_sandboxes)
{
	const struct node_facts host = { NODE_FILE, .memory = 16 * GIB, .cpus = 2 };
	autonode struct node_policy *node = node_with(NULL, &host);
	autolaunch struct launch_policy launch = launch_of("{memory: '128M', mounts: ['.:/a']}");

	node_policy_fill_defaults(node, &launch.ceilings);
	for (enum resource resource = 0; resource < RESOURCES; resource++)
		assert_in_range(100 * capacity_claim(&launch).of[resource], 1,
				node_policy_capacity(node)->total.of[resource]);
}

TEST(a_bad_capacity_names_its_line)
{
	static const struct refusal rows[] = {
		{ "{capacity: {\nmemroy: '1G'}}", "line 2: unknown key \"memroy\"" },
		{ "{capacity: {\nmemory: 1024}}", "line 2", "1024M" },
		{ "{capacity: {\nwait: 5}}", "line 2", "90s" },
		{ "{capacity: {\ndescriptors: 1.5}}", "whole number" },
		{ "{maximum: {\nconnections: 9999}}", "too large", "2048 or less" },
	};
	struct node_policy *node = NULL;
	struct error err;

	for (const struct refusal *row = rows; row < rows + ARRAY_LEN(rows); row++)
		assert_refusal(
			row,
			node_policy_from_text(row->input, strlen(row->input), &facts, &node, &err),
			&err);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(rates_are_bytes_a_second),
		cmocka_unit_test(every_ceiling_is_read_back_as_it_was_written),
		cmocka_unit_test(what_cannot_be_enforced_is_refused),
		cmocka_unit_test(a_container_gets_only_the_cumulative_ceilings_that_were_set),
		cmocka_unit_test(a_longer_timeout_cannot_stretch_a_grant),
		cmocka_unit_test(a_claim_fits_or_waits_or_is_refused),
		cmocka_unit_test(a_small_host_has_room_for_a_hundred_small_sandboxes),
		cmocka_unit_test(a_bad_capacity_names_its_line),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
