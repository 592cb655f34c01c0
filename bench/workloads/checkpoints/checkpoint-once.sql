-- Update an account and record that. After about seven seconds, one client also starts a spread
-- checkpoint, which only a backup can ask for. It uses another connection, so as not to wait.
\set aid random(1, 100000 * :scale)
\set delta random(-5000, 5000)
BEGIN;
UPDATE pgbench_accounts SET abalance = abalance + :delta WHERE aid = :aid;
INSERT INTO pgbench_history (aid, delta, mtime) VALUES (:aid, :delta, now());
END;
\set done :done + 1
\if :client_id = 0 and :done = 600
SELECT dblink_connect('backup', format('host=%s dbname=%s user=%s',
    current_setting('unix_socket_directories'), current_database(), current_user));
SELECT dblink_send_query('backup', 'SELECT pg_backup_start(''spread'', false)');
\endif
