-- A table of :rows rows with a GIN index on 20 tags each, and change(), which retags a row.
SELECT setseed(0);
CREATE FUNCTION tags() RETURNS int[] LANGUAGE plpgsql AS $$ BEGIN
    RETURN ARRAY(SELECT random(1, 100000) FROM generate_series(1, 20));
END $$;
CREATE TABLE t AS SELECT a, tags() AS b FROM generate_series(1, :rows) a;
ALTER TABLE t ADD PRIMARY KEY (a);
CREATE INDEX ON t USING gin (b);
VACUUM (FREEZE, ANALYZE) t;
CREATE FUNCTION change(key int) RETURNS void LANGUAGE plpgsql AS $$ BEGIN
    UPDATE t SET b = tags() WHERE a = key;
END $$;
