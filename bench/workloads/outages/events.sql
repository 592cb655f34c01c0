-- An empty table with a primary key and an index that is filled at random, and :rows rows for it.
CREATE TABLE t (a bigint PRIMARY KEY, b int, c text);
CREATE INDEX ON t (b);
CREATE SEQUENCE appended;
CREATE VIEW source AS
SELECT a, hashint4(a) AS b, repeat(md5(a::text), 3) AS c FROM generate_series(1, :rows) a;
