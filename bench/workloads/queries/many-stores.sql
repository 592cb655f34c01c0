-- Run one query that has many CTEs, each of which is stored and then read again.
CREATE FUNCTION read_ctes(stores int, rows int, OUT total bigint) LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE (
        SELECT format('WITH %s SELECT %s',
            string_agg(format('c%s AS MATERIALIZED (TABLE narrow LIMIT %s)', n, rows), ', '),
            string_agg(format('(SELECT sum(a) FROM c%s) + (SELECT sum(b) FROM c%1$s)', n), ' + '))
        FROM generate_series(1, stores) n
    ) INTO total;
END $$;

-- Declare cursors, whose rows are stored when the transaction commits.
CREATE FUNCTION hold_cursors(cursors int) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    FOR n IN 1..cursors LOOP
        EXECUTE format('DECLARE c%s SCROLL CURSOR WITH HOLD FOR TABLE narrow', n);
    END LOOP;
END $$;

-- Fetch a few rows at random from each of those cursors.
CREATE FUNCTION read_cursors(cursors int, rows int, OUT total bigint) LANGUAGE plpgsql AS $$
DECLARE
    portal refcursor;
    fetched narrow;
BEGIN
    total := 0;
    FOR n IN 1..cursors * 4 LOOP
        portal := 'c' || 1 + n % cursors;
        FETCH ABSOLUTE 1 + abs(hashint4(n) % rows) FROM portal INTO fetched;
        total := total + fetched.b;
    END LOOP;
END $$;
