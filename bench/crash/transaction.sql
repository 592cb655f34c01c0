\set n :n + 1
\set account random(1, 60000)
\set teller random(1, 100)
\set delta random(-5000, 5000)
BEGIN;
UPDATE accounts SET balance = balance + :delta WHERE id = :account;
UPDATE tellers SET balance = balance + :delta WHERE id = :teller;
INSERT INTO history VALUES (:round, :client_id, :n, :account, :teller, :delta);
COMMIT;
