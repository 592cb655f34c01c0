-- Whatever removes or shortens a file.  Each of two clients has 32 tables to itself.
\set t :client_id * 32 + random(0, 31)
\set action random(1, 10)
\if :action <= 3
    CALL renew('t:t');
\elif :action = 4
    BEGIN;
    CALL renew('t:t');
    ROLLBACK;
\elif :action = 5
    BEGIN;
    TRUNCATE churn.t:t;
    CALL fill('t:t');
    COMMIT;
\elif :action <= 7
    BEGIN;
    DELETE FROM churn.t:t WHERE id > 10;
    CALL note('t:t');
    COMMIT;
    VACUUM (TRUNCATE on) churn.t:t;
\elif :action = 8
    CREATE TEMPORARY TABLE scratch (id int PRIMARY KEY);
    DROP TABLE scratch;
\else
    BEGIN;
    CALL renew('t:t');
    PREPARE TRANSACTION 't:t';
    \sleep 20 ms
    \if :action = 9
        COMMIT PREPARED 't:t';
    \else
        ROLLBACK PREPARED 't:t';
    \endif
\endif
