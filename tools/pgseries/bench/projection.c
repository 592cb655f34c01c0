/*
 * A library that the server preloads for projection.py.  It wraps the redo routines.
 *
 * With PROJECTION_TRACE, it writes an entry for each record to that file.  Without, it leaves
 * out what a worker could do: pages are brought into the pool, and then not changed.
 */
#include "postgres.h"

#include "access/xlog_internal.h"
#include "access/xlogclassify.h"
#include "access/xloglane.h"
#include "access/xlogshortcut.h"
#include "access/xlogutils.h"
#include "common/hashfn.h"
#include "fmgr.h"
#include "portability/instr_time.h"

PG_MODULE_MAGIC;

static void (*redo[RM_MAX_BUILTIN_ID + 1]) (XLogReaderState *);

static bool
is_cached(DecodedBkpBlock *block)
{
	return BufferIsValid(block->prefetch_buffer) ||
		BufferIsValid(XLogShortcutLookup(&block->rlocator, block->forknum, block->blkno));
}

static void
stub(XLogReaderState *record)
{
	if (!XLogRecHasAnyBlockRefs(record))
		redo[XLogRecGetRmid(record)] (record);

	for (int i = 0; i <= XLogRecMaxBlockId(record) && !AmReplayWorker; i++)
	{
		DecodedBkpBlock *block = XLogRecGetBlock(record, i);
		Buffer		buffer = InvalidBuffer;

		if (!block->in_use)
			continue;
		if (block->flags & BKPBLOCK_WILL_INIT)
			UnlockReleaseBuffer(XLogInitBufferForRedo(record, i));
		else if (block->apply_image)
		{
			XLogReadBufferForRedo(record, i, &buffer);
			UnlockReleaseBuffer(buffer);
		}
		else if (!is_cached(block))
		{
			buffer = XLogReadBufferExtended(block->rlocator, block->forknum, block->blkno,
											RBM_NORMAL_NO_LOG, InvalidBuffer);
			if (BufferIsValid(buffer))
				ReleaseBuffer(buffer);
		}
	}
}

/* An entry has nanoseconds, the class, whether handing over is cheap, and five pages. */
static void
trace(XLogReaderState *record)
{
	static FILE *file;
	uint32		entry[8] = {0, XLogClassifyRecord(record->record), true};
	instr_time	start;
	instr_time	end;

	for (int i = 0; i <= Min(XLogRecMaxBlockId(record), 4); i++)
	{
		DecodedBkpBlock *block = XLogRecGetBlock(record, i);

		if (!block->in_use)
			continue;
		entry[2] &= is_cached(block) && !block->apply_image;
		entry[3 + i] = murmurhash32(block->rlocator.relNumber * 4 + block->forknum) + block->blkno;
	}

	INSTR_TIME_SET_CURRENT(start);
	redo[XLogRecGetRmid(record)] (record);
	INSTR_TIME_SET_CURRENT(end);
	INSTR_TIME_SUBTRACT(end, start);
	entry[0] = INSTR_TIME_GET_NANOSEC(end);

	if (file == NULL)
		file = fopen(getenv("PROJECTION_TRACE"), "wb");
	if (file == NULL || fwrite(entry, sizeof(entry), 1, file) != 1)
		elog(FATAL, "could not write the trace: %m");
}

void
_PG_init(void)
{
	for (int id = 0; id <= RM_MAX_BUILTIN_ID; id++)
	{
		redo[id] = RmgrTable[id].rm_redo;
		RmgrTable[id].rm_redo = getenv("PROJECTION_TRACE") ? trace : stub;
	}
}
