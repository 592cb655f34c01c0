/*
 * A libFuzzer driver for page compaction; "pgseries check fuzz" builds it.
 *
 * An input is a byte of flags, a seed, and bytes that are XORed over the page
 * that the test module makes of that seed.  So every page can be reached, and
 * short inputs stay near the sound pages, where the checks are.  The outcome
 * must be that of the test module's reference, with every planner.
 */
#include "src/test/modules/test_pagecompact/test_pagecompact.c"

#include "utils/memutils.h"

#define FUZZ_HEAP		0x01
#define FUZZ_DAMAGED	0x02
#define FUZZ_RAW		0x04	/* the bytes replace the page's */

#define FUZZ_HEADER_SIZE (1 + sizeof(int))

extern int	LLVMFuzzerInitialize(int *argc, char ***argv);
extern int	LLVMFuzzerTestOneInput(const uint8 *data, size_t size);

static PageCompactPlanner vector_planner;

int
LLVMFuzzerInitialize(int *argc, char ***argv)
{
	MemoryContextInit();
	MemoryContextSwitchTo(AllocSetContextCreate(TopMemoryContext, "fuzzing",
												ALLOCSET_DEFAULT_SIZES));
#ifdef USE_AVX2_PAGECOMPACT
	if (PageCompactAVX2Available())
		vector_planner = PageCompactPlanAVX2;
#endif
	fprintf(stderr, "Planners: %s\n", vector_planner ? "plain and AVX2" : "plain");
	return 0;
}

static void
check_with(PageCompactPlanner planner, PageCompactTestCase *test)
{
	/* With malloc(), the sanitizer sees any access beyond the page */
	Page		page = malloc(BLCKSZ);

	page_compact_planner = planner;
	PG_TRY();
	{
		check_compaction(test, page);
	}
	PG_CATCH();
	{
		MemoryContextSwitchTo(TopMemoryContext);
		fprintf(stderr, "%s\n", CopyErrorData()->message);
		abort();
	}
	PG_END_TRY();
	free(page);
}

int
LLVMFuzzerTestOneInput(const uint8 *data, size_t size)
{
	PageCompactTestCase *test;

	if (size < FUZZ_HEADER_SIZE || size > FUZZ_HEADER_SIZE + BLCKSZ)
		return -1;

	MemoryContextReset(CurrentMemoryContext);

	test = palloc0_object(PageCompactTestCase);
	test->is_heap = data[0] & FUZZ_HEAP;
	memcpy(&test->seed, data + 1, sizeof(int));
	pg_prng_seed(&prng, test->seed);
	make_test_case(test, data[0] & FUZZ_DAMAGED);

	if (data[0] & FUZZ_RAW)
		memset(test->input.data, 0, size - FUZZ_HEADER_SIZE);
	for (size_t i = FUZZ_HEADER_SIZE; i < size; i++)
		test->input.data[i - FUZZ_HEADER_SIZE] ^= data[i];

	check_with(PageCompactPlanPlain, test);
	if (vector_planner != NULL)
		check_with(vector_planner, test);
	return 0;
}
