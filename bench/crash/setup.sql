-- Accounts in three tablespaces, and a history in which each client numbers its commits.
CREATE EXTENSION amcheck;
CREATE TABLE accounts (id int PRIMARY KEY, balance int, filler char(84)) PARTITION BY HASH (id);
SELECT format('CREATE TABLESPACE space%s LOCATION %L', i, ''),
       format('CREATE TABLE accounts%s PARTITION OF accounts
               FOR VALUES WITH (MODULUS 3, REMAINDER %1$s) TABLESPACE space%1$s', i)
FROM generate_series(0, 2) i \gexec
INSERT INTO accounts SELECT id, 0, '' FROM generate_series(1, 60000) id;
CREATE TABLE tellers (id int PRIMARY KEY, balance int);
CREATE INDEX ON tellers (balance);
INSERT INTO tellers SELECT id, 0 FROM generate_series(1, 100) id;
CREATE TABLE history (round int, client int, n int, account int, teller int, delta int);
