-- :changes calls of change() at random keys, each a transaction of its own.
CREATE PROCEDURE work(nrows int, nchanges int) LANGUAGE plpgsql AS $$
BEGIN
    PERFORM setseed(0.5);
    FOR i IN 1..nchanges LOOP
        PERFORM change(random(1, nrows));
        COMMIT;
    END LOOP;
END $$;
CALL work(:rows, :changes);
