#include "common/pace.h"

#define NS_PER_MS UINT64_C(1000000)

void pace_charge(struct pace *pace, uint64_t amount, uint64_t rate, uint64_t now_ms)
{
	if (rate == 0)
		return;

	uint64_t earliest = (now_ms - MIN(now_ms, PACE_BURST_MS)) * NS_PER_MS;
	uint64_t cost = (uint64_t)((unsigned __int128)amount * 1000 * NS_PER_MS / rate);
	uint64_t before = pace->paid_until;

	while (!atomic_compare_exchange_weak(&pace->paid_until, &before,
					     MAX(before, earliest) + cost))
		;
}

uint64_t pace_wait(const struct pace *pace, uint64_t now_ms)
{
	uint64_t due = pace->paid_until / NS_PER_MS;

	return due - MIN(due, now_ms);
}
