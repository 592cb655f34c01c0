-- A table t that outlives the work, and :tables indexed tables t1, t2, ... of :rows rows.
CREATE TABLE t (a int PRIMARY KEY, b int);
INSERT INTO t SELECT a, a FROM generate_series(1, :rows) a;
SELECT format('CREATE TABLE t%s (LIKE t INCLUDING ALL)', i), format('INSERT INTO t%s TABLE t', i)
FROM generate_series(1, :tables) i \gexec
VACUUM;
