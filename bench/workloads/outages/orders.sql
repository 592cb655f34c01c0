-- A table of :rows rows with five indexes, and change(), which moves a row in all of them.
CREATE TABLE t (a int, b int, c text, d uuid, e timestamptz);
INSERT INTO t
SELECT a, hashint4(a), md5(a::text), md5((-a)::text)::uuid, to_timestamp(a)
FROM generate_series(1, :rows) a;
ALTER TABLE t ADD PRIMARY KEY (a);
CREATE INDEX ON t (b);
CREATE INDEX ON t (c);
CREATE INDEX ON t (d);
CREATE INDEX ON t (e);
VACUUM (FREEZE, ANALYZE) t;
CREATE FUNCTION change(key int) RETURNS void LANGUAGE plpgsql AS $$ BEGIN
    UPDATE t SET b = hashint4(b), c = md5(c) WHERE a = key;
END $$;
