#include "common/buf.h"
#include "tests/unit/policy/fixture.h"

#define SHIPPED_NETWORK                                                               \
	"'network':{'allowed':['*','0.0.0.0/0','::/"                                  \
	"0'],'denied':[],'private':[],'publish':['127.0.0.0/8','::1'],'ca_files':[]}" \
	",'engines':{'root':'live','network':'engine','sealed':false}"                \
	",'checkpoints':{'count':1024,'bytes':'32G','automatic':256}"                 \
	",'start':{'templates':16,'template_bytes':'2G','spares':2,'spare_idle':'1m'}"

#define SHIPPED_RATES                                                                          \
	"'disk_iops':20000,'disk_bandwidth':'1G/s','mount_bytes':'64G','mount_files':1000000," \
	"'net_bandwidth':'1G/s','connections':2048,'output_kept':'8M','record_rate':5000"
#define SHIPPED_CAPACITY \
	"'capacity':{'memory':'8G','cpus':256,'disk':'512G','descriptors':8000000,'wait':'30s'},"

TEST(what_ships)
{
	autonode struct node_policy *node = node_with(NULL, &facts);
	struct ceilings ceilings = { .disk = GIB };

	assert_json(node_policy_to_json(node),
		    "{'version':1,'defaults':{'memory':'512M','cpus':1,'disk':'4G'," SHIPPED_RATES
		    "},"
		    "'maximum':{'memory':'8G','cpus':4,'disk':'256G'}," SHIPPED_CAPACITY
		    "'paths':{'denied':[],'read_only':[],'read_write':['/']}," SHIPPED_NETWORK "}");
	node_policy_fill_defaults(node, &ceilings);
	assert_memory_equal(&ceilings, (&(struct ceilings){ 512 * MIB, 1000, GIB, 0 }),
			    offsetof(struct ceilings, disk_iops));
}

TEST(shipped_defaults_stay_within_the_maximum)
{
	autonode struct node_policy *node = node_with(
		"{defaults: {disk: '1G'}, maximum: {memory: '256M', cpus: 0.5, timeout: '1h'},"
		"paths: {read_write: ['~/src/'], denied: ['/srv/x']}, max_grant_lifetime: '8h'}",
		&facts);

	assert_json(node_policy_to_json(node),
		    "{'version':1,'defaults':{'memory':'256M','cpus':0.5,'disk':'1G','timeout':'1h'"
		    "," SHIPPED_RATES "},"
		    "'maximum':{'memory':'256M','cpus':0.5,'disk':'256G','timeout':'1h'}"
		    "," SHIPPED_CAPACITY
		    "'paths':{'denied':['/srv/x'],'read_only':[],'read_write':['/home/ann/"
		    "src']}," SHIPPED_NETWORK ","
		    "'max_grant_lifetime':'8h'}");
}

static void assert_bad(const struct refusal *row, const struct node_facts *host)
{
	struct node_policy *node = NULL;
	struct error err;

	assert_refusal(row,
		       node_policy_from_text(row->input, strlen(row->input), host, &node, &err),
		       &err);
	assert_null(node);
}

TEST(bad_policies)
{
	static const struct refusal rows[] = {
		{ "", "the file ends", "{}" },
		{ "{version: 2}", "newer" },
		{ "{limits: {}}", "unknown key", "\"maximum\"" },
		{ "{maximum: {\ncpu: 1}}", "line 2: unknown key", "\"cpus\"" },
		{ "{maximum: '1G'}", "must be an object" },
		{ "{maximum: {memory: '0G'}}", "no limit" },
		{ "{maximum: {disk: '1M'}}", "too small", "16M" },
		{ "{defaults: {\nmemory: '9G'}}", "line 2: memory: the default is above",
		  "maximum" },
		{ "{max_grant_lifetime: 60}", "no unit" },
		{ "{paths: {deny: []}}", "unknown key", "\"denied\"" },
		{ "{paths: {read_write: null}}", "could mean", "[]" },
		{ "{paths: {denied: '/a'}}", "expected a list" },
		{ "{paths: {denied: [\n1]}}", "line 2: expected a path" },
		{ "{paths: {denied: ['keys']}}", "relative" },
		{ "{paths: {denied: ['/a/../b']}}", "\"..\"" },
		{ "{paths: {denied: ['/home/*/keys']}}", "wildcard" },
		{ "{paths: {denied: ['/home/$USER']}}", "variable" },
		{ "{paths: {denied: ['/a ']}}", "final space" },
		{ "{paths: {denied: ['/a /./']}}", "final space" },
		{ "{paths: {read_only: ['/a/b'], denied: ['/a']}}", "/a is denied", "always wins" },
		{ "{paths: {read_only: ['/a'], read_write: ['/a/']}}", "in both" },
	};
	autobuf struct buf many = { 0 };

	for (size_t i = 0; i < ARRAY_LEN(rows); i++)
		assert_bad(&rows[i], &facts);

	buf_add_text(&many, "{paths: {denied: [");
	for (int i = 0; i <= NODE_MAX_PATHS; i++)
		buf_printf(&many, "'/%d',", i);
	buf_add_text(&many, "]}}");
	assert_bad(&(struct refusal){ buf_text(&many), "limit of 1024" }, &facts);
}

TEST(unsound_facts_are_refused)
{
	struct node_facts host = facts;

	host.memory = 0;
	assert_bad(&(struct refusal){ "{}", "not known" }, &host);
	host = facts;
	host.own_paths = (char *const[]){ (char *)"state", NULL };
	assert_bad(&(struct refusal){ "{}", "not resolved" }, &host);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(what_ships),
		cmocka_unit_test(shipped_defaults_stay_within_the_maximum),
		cmocka_unit_test(bad_policies),
		cmocka_unit_test(unsound_facts_are_refused),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
