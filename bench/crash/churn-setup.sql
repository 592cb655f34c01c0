-- Tables that come and go, and a ledger that says what each must hold.
CREATE SCHEMA churn;
CREATE TABLE ledger (name text PRIMARY KEY, rows bigint, total bigint);

-- Recorded by the transaction that changed the table, so the two are never seen apart.
CREATE PROCEDURE note(name text) LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format('INSERT INTO ledger SELECT %L, count(*), sum(value) FROM churn.%1$I
                    ON CONFLICT (name) DO UPDATE SET rows = excluded.rows, total = excluded.total',
                   name);
END $$;

CREATE PROCEDURE fill(name text) LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format('INSERT INTO churn.%I SELECT id, random(1, 1000000), id
                    FROM generate_series(1, %s) id', name, random(20, 300));
    CALL note(name);
END $$;

CREATE PROCEDURE renew(name text) LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format('DROP TABLE IF EXISTS churn.%I', name);
    EXECUTE format('CREATE TABLE churn.%I (id int PRIMARY KEY, value int, filler char(100))', name);
    CALL fill(name);
END $$;

SELECT format('CALL renew(%L)', 't' || i) FROM generate_series(0, 63) i \gexec
