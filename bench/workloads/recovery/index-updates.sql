-- :updates updates that cannot be HOT, at random keys, each a transaction of its own.
CREATE PROCEDURE work(nrows int, nupdates int) LANGUAGE plpgsql AS $$
DECLARE
    key int;
BEGIN
    PERFORM setseed(0);
    FOR i IN 1..nupdates LOOP
        key := random(1, nrows);
        UPDATE t SET b = random(0, 2000000000), c = left(md5(i::text), 20) WHERE a = key;
        COMMIT;
    END LOOP;
END $$;
CALL work(:rows, :updates);
