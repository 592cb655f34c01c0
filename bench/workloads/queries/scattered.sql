-- A narrow table without indexes, in which one row in twenty is dead.
SELECT setseed(0);
CREATE TABLE t (a int, b int);
INSERT INTO t SELECT a, 0 FROM generate_series(1, :rows) a;
VACUUM (FREEZE) t;
DELETE FROM t WHERE random() < 0.05;
