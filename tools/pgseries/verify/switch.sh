#!/bin/bash
# From stock packages to ours and back, with the commands of docs/install.md. switch.py runs this
# in a throwaway root: first `download`, then `switch`, which has no network.
set -euo pipefail
shopt -s inherit_errexit

major=${STOCK%%.*}
server=postgresql-$major
wanted=("$server" "$server-jit" "postgresql-plpython3-$major" "postgresql-server-dev-$major"
	gcc make lintian procps)
log=/var/log/postgresql/$server-shop.log

fail() {
	echo "$*" >&2
	exit 1
}

as_owner() {
	runuser -u postgres -- "$@"
}

sql() {
	as_owner psql --no-psqlrc --quiet --no-align --tuples-only -v ON_ERROR_STOP=1 "$@"
}

download() {
	echo "deb [trusted=yes] file:/srv/stock ./" >/etc/apt/sources.list.d/stock.list
	apt-get update
	apt-get -y --download-only install "${wanted[@]}"
}

install_stock() {
	# There is no init here, so the packages need leave to stop and start the server.
	printf '#!/bin/sh\nexit 0\n' >/usr/sbin/policy-rc.d
	chmod +x /usr/sbin/policy-rc.d
	apt-get -y install "${wanted[@]}"
	rm /etc/apt/sources.list
	mkdir /usr/src/extension
	tar -xf /srv/extension.tar.gz --strip-components=1 -C /usr/src/extension
	make -C /usr/src/extension install DATA="$(cd /usr/src/extension && echo ./*--*.sql)"
	pg_dropcluster --stop "$major" main
	pg_createcluster "$major" shop --start
}

create_tables() {
	as_owner pgbench --initialize --quiet --scale=2
	sql <<-'SQL'
		CREATE EXTENSION amcheck;
		CREATE EXTENSION pg_rational;
		CREATE EXTENSION plpython3u;
		CREATE FUNCTION seal(n int) RETURNS text IMMUTABLE LANGUAGE plpython3u
		    AS 'import hashlib; return hashlib.sha1(str(n).encode()).hexdigest()';
		CREATE TABLE items (id serial PRIMARY KEY, share rational, doc xml, seal text);
		CREATE INDEX ON items (share);
		CREATE INDEX ON items (seal(id));
		CREATE FUNCTION fill() RETURNS trigger LANGUAGE plpgsql AS $$
		BEGIN
		    NEW.share := (NEW.id % 97, NEW.id % 13 + 1)::ratt::rational;
		    NEW.doc := xmlelement(NAME item, xmlattributes(NEW.id AS id), NEW.share);
		    NEW.seal := seal(NEW.id);
		    RETURN NEW;
		END $$;
		CREATE TRIGGER fill BEFORE INSERT ON items FOR EACH ROW EXECUTE FUNCTION fill();
	SQL
}

# What each feature makes of the tables, then a dump of them. The sequence is left out, since a
# crash may move it ahead, and so are the dump's comments that name the packages' version.
digest() {
	local jit="SET jit_above_cost = 0; SET jit_inline_above_cost = 0;"
	local query="SELECT count(*), sum((xpath('/item/@id', doc))[1]::text::int), max(share),
		count(*) FILTER (WHERE seal = seal(id)) FROM items WHERE share > '1/2'"
	[[ $(sql -c "$jit EXPLAIN (ANALYZE) $query") == *"Inlining true"* ]] || fail "JIT was not used."
	as_owner "/usr/lib/postgresql/$major/bin/pg_amcheck" --heapallindexed postgres >&2
	sql -c "$jit $query"
	as_owner pg_dump --restrict-key=fixed --exclude-table-data=items_id_seq postgres |
		grep -v '^-- Dumped ' | sha256sum
}

change_data() {
	local before=$saved
	sql -c CHECKPOINT -c "INSERT INTO items (doc) SELECT NULL FROM generate_series(1, 10000)" \
		-c "DELETE FROM items WHERE id % 7 = 0"
	as_owner pgbench --client=4 --transactions=500 --no-vacuum
	saved=$(digest)
	[[ $saved != "$before" ]] || fail "The digest does not notice changes."
}

# The running server must be of the given version, and have the data as last changed.
compare() {
	local version=$1 when=$2 running now
	running=$(sql -c "SELECT version()")
	[[ $running == *" $version) on "* ]] || fail "$when, this runs in place of $version: $running"
	now=$(digest)
	[[ $now == "$saved" ]] || fail "$when, the data is $now. It was $saved."
	echo "The data is the same $when: $running"
}

require_series_named() {
	local series=${OURS##*+pgseries}
	[[ $(pg_config --pgseries) == "$series" ]] || fail "pg_config does not name the series."
	[[ $(sql -c "SELECT version()") == *"with pgseries $series"* ]] ||
		fail "version() does not name the series."
	grep "starting PostgreSQL.*with pgseries $series" "$log" || fail "The log does not name it."
}

crash() {
	local postmaster victims
	postmaster=$(head -n 1 "/var/lib/postgresql/$major/shop/postmaster.pid")
	kill -STOP "$postmaster"
	mapfile -t victims < <(pgrep --parent "$postmaster")
	kill -KILL "$postmaster" "${victims[@]}"
	timeout 300 sh -c "while pgrep --uid postgres >/dev/null; do sleep 0.1; done"
	: >"$log"
	pg_ctlcluster "$major" shop start
	timeout 300 sh -c "until pg_isready; do sleep 0.1; done"
	grep "redo done" "$log" || fail "The server replayed no WAL after the crash."
}

switch() {
	saved=
	install_stock
	create_tables
	change_data
	pg_ctlcluster "$major" shop restart
	compare "$STOCK" "after a restart of stock"

	bash /srv/pgseries/install.sh --yes
	compare "$OURS" "after the upgrade"
	require_series_named
	sql -c "CREATE EXTENSION pgseries" -c "TABLE pgseries_crash" -c "DROP EXTENSION pgseries"

	change_data
	crash
	compare "$OURS" "after the crash"

	change_data
	rm /etc/apt/sources.list.d/pgseries.list /etc/apt/preferences.d/pgseries
	apt-get update
	mapfile -t back < <(dpkg-query -W | awk -v to="$STOCK" '/\+pgseries/ { print $1 "=" to }')
	apt-get -y --allow-downgrades install "${back[@]}"
	compare "$STOCK" "after going back"
}

case $1 in
download) download ;;
switch) switch ;;
*) fail "Give download or switch." ;;
esac
