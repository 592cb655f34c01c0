-- :inserts inserts, each a transaction of its own.
CREATE PROCEDURE work(ninserts int) LANGUAGE plpgsql AS $$
BEGIN
    FOR i IN 1..ninserts LOOP
        INSERT INTO t VALUES (i, 0);
        COMMIT;
    END LOOP;
END $$;
CALL work(:inserts);
