-- Prunes, and deletions from each kind of index that compacts its pages.
SELECT setseed(0);
CREATE TABLE t (a int PRIMARY KEY, b int, c text, p point, n int) WITH (fillfactor = 80);
CREATE INDEX ON t (b);
CREATE INDEX ON t USING hash (b);
CREATE INDEX ON t USING gist (p);
CREATE INDEX ON t USING spgist (p);
INSERT INTO t SELECT a, random(0, 999), repeat('x', random(0, 60)), point(random(), random()), 0
FROM generate_series(1, 3000) a;
SELECT format('UPDATE t SET n = n + 1 WHERE a = %s', random(1, 3000)) FROM generate_series(1, 3000)
\gexec
SELECT format('UPDATE t SET b = b + 1, c = left(c, 9) WHERE a %% 10 = %s', i),
       format('DELETE FROM t WHERE a %% 17 = %s', i),
       'VACUUM (INDEX_CLEANUP ON) t'
FROM generate_series(1, 5) i
\gexec
