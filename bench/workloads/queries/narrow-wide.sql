-- Rows of two ints, and rows with 1 kB of text.  Column a counts them; b is scattered.
CREATE TABLE narrow AS SELECT a, hashint4(a) & 1048575 AS b FROM generate_series(1, :narrow) a;
CREATE TABLE wide AS SELECT a, repeat(md5(a::text), 31) AS b FROM generate_series(1, :wide) a;
VACUUM (FREEZE, ANALYZE) narrow, wide;
