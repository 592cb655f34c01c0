-- Indexes filled in random order, so that the items on their pages are shuffled.
SELECT setseed(0);
CREATE TABLE t (a int, b int, c text);
CREATE INDEX ON t (b);
CREATE INDEX ON t (c);
INSERT INTO t SELECT a, random(0, 2000000000), left(md5(a::text), random(8, 32))
FROM generate_series(1, :rows) a;
CREATE INDEX ON t ((a % 100));
VACUUM (FREEZE, ANALYZE) t;
