-- A table of :rows rows with 16 kB each in TOAST, and change(), which replaces a row's value.
CREATE TABLE t (a int PRIMARY KEY, b int, c text STORAGE EXTERNAL);
INSERT INTO t SELECT a, 0, repeat(md5(a::text), 500) FROM generate_series(1, :rows) a;
VACUUM (FREEZE, ANALYZE) t;
CREATE FUNCTION change(key int) RETURNS void LANGUAGE plpgsql AS $$ BEGIN
    UPDATE t SET b = b + 1, c = repeat(md5(a || '.' || b), 500) WHERE a = key;
END $$;
