/* Plots what a sandbox used, as SVG. */
#include "cli/report/html.h"
#include "cli/report/parts.h"
#include "common/units.h"

/* Of the plotted area, which the style stretches to fit. */
#define WIDTH 100.0
#define HEIGHT 100.0

static char *tell_size(double value)
{
	return xstrdup(units_size((uint64_t)value).text);
}

static char *tell_rate(double value)
{
	return xasprintf("%s/s", units_size((uint64_t)value).text);
}

static char *tell_cpu(double microseconds)
{
	return xasprintf("%.0f%%", microseconds / 1e4);
}

static const struct plot {
	const char *title;
	const char *series[2], *legend[2];
	bool rate; /* the figure is a total, and is plotted as so much a second */
	double least_top;
	char *(*tell)(double value);
} plots[] = {
	{ "CPU", { "cpu_us" }, { "peak" }, true, 1e6, tell_cpu },
	{ "Memory", { "memory" }, { "peak" }, false, MIB, tell_size },
	{ "Disk", { "disk_used" }, { "peak" }, false, MIB, tell_size },
	{ "Network", { "net_received", "net_sent" }, { "in", "out" }, true, KIB, tell_rate },
};

/* Every figure is zero before the first sample. */
static double sample(json_object *history, const char *series, size_t count)
{
	json_object *values = json_get(history, series);

	if (count == 0 || count > json_length(values))
		return 0;
	return (double)account_sum(
		0, json_object_get_int64(json_object_array_get_idx(values, count - 1)));
}

static double value_of(const struct plot *plot, json_object *history, const char *series, size_t n)
{
	double elapsed = sample(history, "uptime_ms", n) - sample(history, "uptime_ms", n - 1);
	double more = sample(history, series, n) - sample(history, series, n - 1);

	return plot->rate ? MAX(more, 0) * 1000 / MAX(elapsed, 1) : sample(history, series, n);
}

/* A rate holds for the whole time since the sample before, so it is drawn as a step. */
static void add_line(struct buf *page, const struct plot *plot, json_object *history, size_t which,
		     double top)
{
	const size_t count = json_length(json_get(history, "uptime_ms"));
	const double end = MAX(sample(history, "uptime_ms", count), 1);

	html_printf(page, "<path class=\"series%lld\" d=\"M0 %.1f", (long long)which, HEIGHT);
	for (size_t n = 1; n <= count; n++) {
		double y = HEIGHT * (1 - value_of(plot, history, plot->series[which], n) / top);
		double x = WIDTH * sample(history, "uptime_ms", n) / end;

		if (plot->rate)
			html_printf(page, "V%.1fH%.1f", y, x);
		else
			html_printf(page, "L%.1f %.1f", x, y);
	}
	html_printf(page, "V%.1f\"/>", HEIGHT);
}

static void add_plot(struct buf *page, const struct plot *plot, json_object *history)
{
	const size_t count = json_length(json_get(history, "uptime_ms"));
	autofree char *end = account_duration((int64_t)sample(history, "uptime_ms", count));
	double top = plot->least_top;

	html_printf(page, "<figure><figcaption><b>%s</b>", plot->title);
	for (size_t i = 0; i < ARRAY_LEN(plot->series) && plot->series[i]; i++) {
		double peak = 0;

		for (size_t n = 1; n <= count; n++)
			peak = MAX(peak, value_of(plot, history, plot->series[i], n));
		while (top * 1.05 < peak)
			top *= 2;

		autofree char *told = plot->tell(peak);
		html_printf(page, "<span class=\"key%lld\">%s %s</span>", (long long)i,
			    plot->legend[i], told);
	}

	autofree char *high = plot->tell(top);
	html_printf(
		page,
		"</figcaption><div class=\"plot\"><span>%s</span><svg viewBox=\"0 0 %.1f %.1f\" "
		"preserveAspectRatio=\"none\" role=\"img\" aria-label=\"%s over time\">",
		high, WIDTH, HEIGHT, plot->title);
	for (size_t i = 0; i < ARRAY_LEN(plot->series) && plot->series[i]; i++)
		add_line(page, plot, history, i, top);
	html_printf(
		page,
		"</svg></div><div class=\"axis\"><span>0</span><span>%s</span></div></figure>\n",
		end);
}

void plots_add(struct buf *page, json_object *history)
{
	html_printf(page, "<section id=\"resources\"><h2>Resources <small>of the host, with the "
			  "VMM's share</small></h2>\n");
	if (json_length(json_get(history, "uptime_ms")) < 2) {
		html_printf(page,
			    "<p class=\"none\">There are too few samples to plot.</p></section>\n");
		return;
	}
	html_printf(page, "<div class=\"plots\">");
	for (size_t i = 0; i < ARRAY_LEN(plots); i++)
		add_plot(page, &plots[i], history);
	html_printf(page, "</div></section>\n");
}
