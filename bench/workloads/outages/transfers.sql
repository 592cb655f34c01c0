-- Change 200 random accounts, and record that. No two clients share an account.
WITH changed AS (
    UPDATE pgbench_accounts SET abalance = abalance + 1
    WHERE aid = ANY (ARRAY(SELECT 2 * random(1, 50000 * :branches) - :client_id
                           FROM generate_series(1, 200)))
    RETURNING aid)
INSERT INTO pgbench_history (aid, delta) SELECT aid, 1 FROM changed;
