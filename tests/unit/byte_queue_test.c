#include "runtime/byte_queue.h"

#include <stdlib.h>

#include "lib/util.h"
#include "runtime/charge.h"
#include "tests/support/harness.h"

#define MOST (1 << 19)

static unsigned char scratch[MOST];

/* The queue holds the bytes of an endless stream from head up to tail. */
static unsigned char stream_byte(size_t position)
{
	return position % 251;
}

static void expect_stream(size_t position, size_t size)
{
	for (size_t i = 0; i < size; i++)
		ASSERT(scratch[i] == stream_byte(position + i));
}

TEST(byte_queue_keeps_order_through_growth_and_wrapping)
{
	struct byte_queue queue = {0};
	size_t head = 0, tail = 0;
	unsigned seed = 1;
	for (int round = 0; round < 5000; round++) {
		size_t size = rand_r(&seed) % (1 << rand_r(&seed) % 17);
		size_t offset = rand_r(&seed) % (MIN(tail - head, MOST) + 2);
		struct iter it = iter_sentry(scratch, size);
		int choice = rand_r(&seed) % 8;
		if (choice < 4) {
			for (size_t i = 0; i < size; i++)
				scratch[i] = stream_byte(tail++);
			ASSERT_EQ(byte_queue_write(&queue, &it, MOST), size);
		} else if (choice < 6) {
			ASSERT_EQ(byte_queue_read(&queue, &it, MOST), MIN(size, tail - head));
			expect_stream(head, size - it.left);
			head += size - it.left;
		} else if (choice == 6) {
			ASSERT_EQ(byte_queue_peek(&queue, offset, &it, MOST),
				  MIN(size, tail - MIN(head + offset, tail)));
			expect_stream(head + offset, size - it.left);
		} else {
			byte_queue_truncate(&queue, offset);
			tail = MIN(tail, head + offset);
		}
		ASSERT_EQ(queue.size, tail - head);
	}
	byte_queue_clear(&queue);
}

TEST(byte_queue_is_unchanged_when_memory_runs_out)
{
	struct byte_queue queue = {0};
	ASSERT(byte_queue_append(&queue, "abc", 3));
	charge_set_limit(charge_usage()->used + MOST / 2);
	EXPECT(!byte_queue_append(&queue, scratch, MOST));
	struct iter to = iter_sentry(scratch, MOST);
	EXPECT_EQ(byte_queue_read(&queue, &to, MOST), 3);
	EXPECT_STREQ((char *)scratch, "abc");
}

TEST(byte_queue_gives_a_large_ring_back_once_empty)
{
	struct byte_queue queue = {0};
	size_t before = charge_usage()->used;
	ASSERT(byte_queue_append(&queue, scratch, MOST));
	EXPECT(charge_usage()->used >= before + MOST);
	byte_queue_drop(&queue, MOST);
	EXPECT_EQ(charge_usage()->used, before);
}
