/* A sandbox's records: as marks on a lane for each topic, and then one to a row. */
#include "cli/report/html.h"
#include "cli/report/parts.h"
#include "cli/story.h"
#include "common/moment.h"

/* More rows than this start folded away. */
#define MOST_UNFOLDED 60

static const char *const lanes[] = {
	[TOPIC_REACHED] = "reached",
	[TOPIC_DENIED] = "denied",
	[TOPIC_CHANGED] = "changed",
	[TOPIC_OTHER] = "life",
};

static const char *time_of(json_object *record)
{
	return json_get_string(record, "happened", json_get_string(record, "time", ""));
}

static int64_t milliseconds_of(json_object *record)
{
	return moment_milliseconds(time_of(record), 0);
}

static void add_lanes(struct buf *page, json_object *events, int64_t start)
{
	int64_t span = 1;

	JSON_FOREACH(event, events)
		span = MAX(span, milliseconds_of(event.value) - start);
	html_printf(page, "<div class=\"lanes\">");
	for (size_t i = 0; i < ARRAY_LEN(lanes); i++) {
		enum topic topic = (i + TOPIC_OTHER) % ARRAY_LEN(lanes);

		html_printf(page, "<span>%s</span><div class=\"lane %s\">", lanes[topic],
			    lanes[topic]);
		JSON_FOREACH(event, events) {
			if (account_topic(event.value) != topic)
				continue;

			autofree char *story = story_tell(event.value);
			html_printf(page,
				    "<a href=\"#r%lld\" style=\"left:%.1f%%\" title=\"%s %s\"></a>",
				    (long long)json_get_int(event.value, "seq", 0),
				    100.0 * (double)MAX(milliseconds_of(event.value) - start, 0) /
					    (double)span,
				    json_get_string(event.value, "kind", ""), story);
		}
		html_printf(page, "</div>");
	}

	autofree char *end = account_duration(span);
	html_printf(page,
		    "<span></span><div class=\"axis\"><span>0</span><span>%s</span></div></div>\n",
		    end);
}

static void add_row(struct buf *page, json_object *record, int64_t start)
{
	autofree char *after = account_duration(MAX(milliseconds_of(record) - start, 0));
	autofree char *story = story_tell(record);

	html_printf(
		page,
		"<tr id=\"r%lld\" class=\"%s\"><td title=\"%s\">%s</td><td><span class=\"kind\">%s"
		"</span></td><td>%s</td></tr>\n",
		(long long)json_get_int(record, "seq", 0), lanes[account_topic(record)],
		time_of(record), after, json_get_string(record, "kind", ""), story);
}

void timeline_add(struct buf *page, const struct account *account)
{
	const long long count = (long long)json_length(account->events);
	const int64_t start = milliseconds_of(json_object_array_get_idx(account->events, 0));

	html_printf(page,
		    "<section id=\"timeline\"><h2>Timeline <small>from the audit log</small></h2>"
		    "<div class=\"card\">\n");
	add_lanes(page, account->events, start);
	html_printf(page, "<details%s><summary>%lld %s</summary><table>\n",
		    count <= MOST_UNFOLDED ? " open" : "", count,
		    count == 1 ? "record" : "records");
	JSON_FOREACH(event, account->events)
		add_row(page, event.value, start);
	html_printf(page, "</table></details></div>\n");
	if (account->events_left_out)
		html_printf(page,
			    "<p class=\"none\">%lld records from the middle are left out. For all: "
			    "<code>sandboxctl audit show %s</code></p>",
			    (long long)account->events_left_out, account->id);
	html_printf(page, "</section>\n");
}
