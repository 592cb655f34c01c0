-- :transactions of pgbench's TPC-B transactions.  A procedure writes their WAL several times
-- as fast as pgbench, which waits for the answer to each statement.
CREATE PROCEDURE work(nbranches int, ntransactions int) LANGUAGE plpgsql AS $$
DECLARE
    account int;
    teller int;
    branch int;
    amount int;
BEGIN
    PERFORM setseed(0);
    FOR i IN 1..ntransactions LOOP
        account := random(1, 100000 * nbranches);
        teller := random(1, 10 * nbranches);
        branch := random(1, nbranches);
        amount := random(-5000, 5000);
        UPDATE pgbench_accounts SET abalance = abalance + amount WHERE aid = account;
        UPDATE pgbench_tellers SET tbalance = tbalance + amount WHERE tid = teller;
        UPDATE pgbench_branches SET bbalance = bbalance + amount WHERE bid = branch;
        INSERT INTO pgbench_history (tid, bid, aid, delta, mtime)
        VALUES (teller, branch, account, amount, now());
        COMMIT;
    END LOOP;
END $$;
CALL work(:branches, :transactions);
