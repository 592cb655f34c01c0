"""The method of the crash tests, for `crash --help`."""

METHOD = """
ROUNDS. Of every seven, three kill the server in recovery: before, during and after redo. Two kill
it under pgbench within a quarter of a second of its opening, to aim at the time before its first
checkpoint has ended, which stock does not have. Two check the data, and then kill it amid pgbench
and checkpoints. The last start checks the data too. A kill can miss its phase, so the summary
counts the phases from the server's log. Most rounds force up to eight replay workers, and some
crashes kill just one of them. A seed repeats the settings and delays, but not the scheduling.

--standby. The primary is never killed. Beside its transfers, it creates, drops, truncates and
vacuums tables, also in transactions that are rolled back or prepared, and keeps a ledger of each
table's rows. Its WAL segments have 1 MB. Each round feeds the standby by streaming, by
restore_command or by both, with pgseries.restore_workers at 0, 1 or 4. Two rounds in three have
frequent restartpoints. Of five rounds, two end at a random moment, one before the standby opens,
and two as it unlinks a dropped file, where F_NOTIFY stops its processes. With --power-cut, those
two and half of the others first commit the filesystem's journal, so that unlinks last while
unsynced data is lost.

After each crash, a copy that has no source of WAL must open, and pauses there. Each relation in
its catalog must have its file, no page may have an LSN beyond the replay position, and the ledger,
the balances and amcheck must agree. Its promotion frees the tables that were locked, and those and
the catalogs are then checked too. At the end the standby catches up. Its dump must equal the
primary's, and it may have no orphaned relation file.

--drills. The servers a, b and c share an archive. An install that you name needs pg_buffercache.
A step that makes no sense at its turn is skipped. verify/drills/steps.py has the steps' options.

\b
  write, ddl      Change rows or tables, also in open and prepared
                  transactions. Each is a recovery target.
  start, stop, checkpoint, pause, resume, promote
  crash           SIGKILL, or an immediate shutdown
  tear            Write the dirty pages, kill the server, and undo half of
                  each write. It only kills if a checkpoint ended meanwhile,
                  or if stock would have no page image either.
  set             Change a setting that recovery reads, for the next start.
  backup          With a fast or spread checkpoint, or incremental
  restore         Recover a backup to a target or to the end. The command
                  copies, moves, locks, stages or waits.
  advance         Restart with a later target.
  follow, rewind  Become another's standby; rewind runs pg_rewind first.
  remove          Delete segments or a history file from the archive.

After each step the servers come to rest, and these must be as on stock:

\b
  state, outcome  Whether each server runs, refuses, recovers or pauses, and
                  whether the step's tool failed
  rows, timeline  Each open server's tables, also through an index; its
                  timeline and that one's ancestors
  calls           Those of restore_command and recovery_end_command, in
                  order. A standby's retries count once, and its calls only
                  until it first streams.
  files           The archive; signal, label, history, temporary, lock and
                  staging files; missing and orphaned relation files
  wait            At most five times stock's time, plus ten seconds

What stock is free to do either way is not compared. Calls may differ when recovery begins at
another checkpoint. Once any recovery has ended, those that may stop at a target or at a lower limit
run with recovery_prefetch off. A drill ends early if two servers choose one timeline, if a standby
may find either of two, if stock lets a server onto a timeline that lacks its last changes, or if
stock is stuck between two timelines. A crashed server does not follow its own standby. The WAL
summarizer is off in recovery, since stock's promotion can hang behind it.

A difference fails the run if one of two repeats shows it again, and is otherwise only printed.
Shrinking leaves a sequence from which no step can be left out, and takes a minute or more for each.
A fault that depends on a race can escape a run, or keep a step that it does not need.
"""
